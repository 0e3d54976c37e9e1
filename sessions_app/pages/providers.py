from sessions_app.inference import registry
from workflows_app.sources import config


def needs_a_model() -> bool:
    """False while the config has faults: those are what a person must be told about first."""
    return not config.faults() and not registry.names()
