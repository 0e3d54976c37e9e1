"""Introduces the tools to the packages below. Imported at start-up."""

from events_app import cleaning
from sessions_app import secrets, workspaces  # noqa: F401 (`workspaces` declares its table of the config)
from sessions_app.tools import registry
from workflows_app import catalogue

catalogue.use_tools(registry.known_parameters)
cleaning.use_secrets(secrets.current)
