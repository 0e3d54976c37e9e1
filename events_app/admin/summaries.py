"""One line for an event of any type, from its stored text alone."""

import json
from typing import Any

from django.utils.safestring import SafeString

from events_app.admin.display import brief
from events_app.payloads.outlines import ERASED

# The fields that say most about an event, in the order in which to show them.
_TELLING = (
    *("workflow_id", "username", "stage", "tool", "arguments", "terms.message", "provider", "model"),
    *("assessment.verdict.action", "assessment.verdict.reason", "allowed_by", "decision", "status", "roles"),
    *("waiting_for", "failure.reason", "failure.message", "reason", "message", "comment", "host", "text"),
    *("file", "policy_hash", "target", "error"),
)


def stored_data(payload: str) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        return payload


def summary(payload: str, fields: tuple[str, ...] = _TELLING) -> SafeString:
    data = stored_data(payload)
    if isinstance(data, dict) and "erased_by" in data:
        return brief(ERASED)
    return brief(" \N{MIDDLE DOT} ".join(filter(None, (_words(_field(data, path)) for path in fields))))


def _field(data: Any, path: str) -> Any:
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_words(item) or '...'}" for name, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_words, value))
    return "" if value is None or str(value).startswith("artifact:") else str(value)
