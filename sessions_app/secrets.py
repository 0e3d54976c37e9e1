"""The values that are masked in everything that is stored, streamed or sent to a model."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from approvals_app.notifications.targets import WEBHOOKS, configured
from events_app.common.config.auth import AUTH
from events_app.common.config.faults import FaultyFile
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.masking import SHORTEST
from sessions_app.inference.config import PROVIDERS
from sessions_app.tools.config import MCP_SERVERS, TOOLS, VariableName
from sessions_app.tools.network.credentials import CREDENTIALS
from workflows_app import registry

# Each line of a key file, if it is this long, is masked by itself: `grep` and `cat -n` part them.
SHORTEST_LINE = 24

_SCHEMED = re.compile(r"(?:basic|bearer|token|api-?key) +(\S+)", re.IGNORECASE).fullmatch


def _maskable(variable: str) -> str:
    if 0 < len(_value(variable)) < SHORTEST:
        raise ValueError(f"the value of {variable} is too short to mask: it needs {SHORTEST} characters")
    return variable


class SecretSettings(Table):
    """What is masked in all that is stored or sent. Keys that the config names always are."""

    env: tuple[Annotated[VariableName, AfterValidator(_maskable)], ...] = ()
    """The environment variables whose values are masked."""


SECRETS = ConfigSection("secrets", SecretSettings)

_named: tuple[SecretSettings | None, tuple[str, ...]] = None, ()


def variables() -> tuple[str, ...]:
    """The environment variables that the config or a trigger names as secrets or as credentials."""
    global _named
    listed, (known_for, names) = SECRETS.current(), _named
    # This runs for every event. A table is the same object until the file changes, so one read tells.
    if known_for is not listed:
        servers = MCP_SERVERS.current().values()
        reached = (*PROVIDERS.current().values(), *servers, *configured().values(), TOOLS.current())
        named = [
            *listed.env,
            *AUTH.current().secret_variables,
            *(provider.api_key_env for provider in PROVIDERS.current().values()),
            *(target.url_env for target in configured().values()),
            *(webhook.secret_env for webhook in WEBHOOKS.current().values()),
            *(server.token_env for server in servers),
            *(credential.variable for credential in CREDENTIALS.current().values()),
            *(name for each in reached for name in each.header_variables),
            *(variable for server in servers for variable in server.pass_env),
        ]
        names = tuple(dict.fromkeys(filter(None, named)))
        _named = listed, names
    of_triggers = registry.secret_variables()
    return (*names, *sorted(of_triggers.difference(names))) if of_triggers else names


def current() -> Mapping[str, str]:
    try:
        names = variables()
    except FaultyFile:
        # No config has ever loaded here, so no tool or model can run; a command must still be able to append.
        return {}
    return _to_mask(names, tuple(map(_value, names)))


@lru_cache(maxsize=1)
def _to_mask(names: tuple[str, ...], texts: tuple[str, ...]) -> Mapping[str, str]:
    values = dict(zip(names, texts, strict=True))
    lines = {
        f"{variable}:{number}": line
        for variable, value in values.items()
        if "\n" in value
        for number, line in enumerate(map(str.strip, value.split("\n")), start=1)
        if len(line) >= SHORTEST_LINE
    }
    # A header's value may be a scheme and a token, and a server may repeat the token alone.
    tokens = {
        f"{variable}:token": found[1] for variable, value in values.items() if (found := _SCHEMED(value))
    }
    return {name: value for name, value in (values | lines | tokens).items() if len(value) >= SHORTEST}


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
