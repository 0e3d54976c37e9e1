"""Making text from tools and models safe to store: visibly, and without secrets."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_json

Secrets = Mapping[str, str]

# Masking a shorter value would garble ordinary text, and the gaps would give the value away.
SHORTEST = 8

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_find_secrets: Callable[[], Secrets] = dict


def use_secrets(source: Callable[[], Secrets]) -> None:
    """Name where the secrets to mask come from: a function that gives each one's value by its name."""
    global _find_secrets
    _find_secrets = source


def current_secrets() -> Secrets:
    return _find_secrets()


def mask(text: str, secrets: Secrets) -> str:
    # Longest first, or a secret that contains another would be left half visible.
    for name, value in sorted(secrets.items(), key=lambda secret: -len(secret[1])):
        text = text.replace(value, f"[secret:{name}]")
    return text


def clean(value: Any, secrets: Secrets | None = None) -> Any:
    """JSON-like data with secrets masked, and lone surrogates, NaN and infinities spelled out.

    Data that needs none of that is given back itself, and any other is copied.
    """
    secrets = current_secrets() if secrets is None else secrets
    return value if _is_surely_clean(value, secrets) else _clean(value, secrets)


def _is_surely_clean(value: Any, secrets: Secrets) -> bool:
    """Look at the data's JSON, which is many times quicker than walking it. Doubt gives False."""
    if not isinstance(value, (dict, list, tuple)):
        return False
    try:
        # JSON escapes each character by itself, so the spelling of a text holds that of any part of it.
        spelled, unwanted = to_json(value), [to_json(secret)[1:-1] for secret in secrets.values()]
    except ValueError:
        # As for a lone surrogate.
        return False
    return not any(map(spelled.__contains__, (b"NaN", b"Infinity", *unwanted)))


def _clean(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        if not value.isascii():
            value = _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", value)
        return mask(value, secrets) if secrets else value
    if isinstance(value, dict):
        return {_clean(key, secrets): _clean(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_clean(item, secrets) for item in value]
    if isinstance(value, tuple):
        return tuple(_clean(item, secrets) for item in value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def column_text(text: str) -> str:
    """Text for a projection's column: PostgreSQL refuses NUL."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}")
