"""The policy in force: whatever the file says now."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from pydantic import TypeAdapter

from approvals_app.policy.examples import failed_examples
from approvals_app.policy.rules import Policy, PolicyFile
from workflows_app.sources.faults import FaultyFile
from workflows_app.sources.toml_files import parse_toml, read_text, validate

_SHAPE = TypeAdapter(PolicyFile)


def policy_path() -> Path:
    return Path(settings.CORREX_CONFIG_DIR, "policy.toml")


def current() -> Policy:
    path = policy_path()
    # A link that leads nowhere is a policy that was meant to be there, not the absence of one.
    return read(path) if os.path.lexists(path) else parse("", str(path))


def read(path: Path) -> Policy:
    """Never raises: a policy that does not load has `faults`."""
    try:
        # The text is compared, not the time stamp, which misses two saves in one clock tick.
        return parse(read_text(path), str(path))
    except FaultyFile as error:
        return Policy("", _hash(error.message), faults=error.faults)


@lru_cache(maxsize=4)
def parse(text: str, file: str = "policy.toml") -> Policy:
    try:
        rules = validate(_SHAPE, parse_toml(text, file), file).rules
    except FaultyFile as error:
        return Policy(text, _hash(text), faults=error.faults)
    return Policy(text, _hash(text), rules, tuple(failed_examples(rules, file)))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
