"""Introduces the tools to the packages below. Imported at start-up."""

from events_app.common import masking
from sessions_app import secrets
from sessions_app.tools import doctor, registry  # noqa: F401
from workflows_app.hosted import known_tools

known_tools.use_tools(registry.known_parameters)
masking.use_secrets(secrets.current)
