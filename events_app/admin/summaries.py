"""One line for an event of any type, read without loading whole artifacts."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import BinaryField
from django.db.models.functions import Substr

from events_app import encoding
from events_app.admin.display import LONGEST_HINT
from events_app.audit.scan import references_of
from events_app.common.values import JsonObject
from events_app.models import Artifact
from events_app.payloads.outlines import ERASED
from events_app.store import reading

DOT = " \N{MIDDLE DOT} "

# The fields that say most about an event, in the order in which to show them.
_TELLING = (
    *("workflow_id", "trigger", "username", "stage", "tool", "terms.call.tool", "name", "provider", "model"),
    *("assessment.verdict.action", "assessment.verdict.reason", "decision", "status", "team"),
    *("waiting_for", "queue", "failure.reason", "failure.message", "reason", "message", "comment", "host"),
    *("text", "file", "target", "error", "inputs", "cron", "to"),
)
# The arguments that say what a call is aimed at, as tools usually name them.
_AIMS = ("command", "path", "file_path", "url", "pattern", "query")


class Glance(NamedTuple):
    """An event with each long text cut to its start. An erased one has what its erasure kept."""

    type: str
    at: datetime
    data: JsonObject
    is_erased: bool = False


def glances(event_ids: Iterable[int | None]) -> dict[int, Glance]:
    rows = reading.rows_of({event_id for event_id in event_ids if event_id})
    outlines = reading.outlines_of(rows)
    starts = _starts(
        {address for row in rows for address in references_of(row) if f"text:{address}" in row.payload}
    )
    return {
        row.id: Glance(row.type, row.at, outlines.get(row.id, {}), is_erased=True)
        if row.erased_by
        else Glance(row.type, row.at, _decoded(row.payload, starts))
        for row in rows
    }


def stored_data(payload: str) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        return payload


def summary(event: Glance | None) -> str:
    if event is None:
        return ""
    data, call = event.data, field(event.data, "terms.call") or event.data
    parts = [_words(field(data, path)) for path in _TELLING]
    parts.append(arguments_in_words(call.get("arguments")) or _words(field(data, "terms.message")))
    if event.type.startswith(("user.", "token.")):
        parts += _access(event)
    if event.type == "policy.changed":
        parts = [f"version {str(data.get('policy_hash'))[:12]}", _words(data.get("author"))]
    return DOT.join(filter(None, [*parts, ERASED * event.is_erased]))


def arguments_in_words(arguments: Any) -> str:
    """What a call is aimed at comes first, and then the shortest, so that a long text hides nothing."""
    if not isinstance(arguments, dict):
        return ""
    shown = {
        name: words for name, value in arguments.items() if value is not False and (words := _words(value))
    }
    order = sorted(
        shown, key=lambda name: (_AIMS.index(name) if name in _AIMS else len(_AIMS), len(shown[name]))
    )
    return DOT.join(shown[name] if name in _AIMS else f"{name}: {shown[name]}" for name in order)


def call_in_words(event: Glance | None, path: str = "arguments") -> str:
    return "" if event is None else ERASED if event.is_erased else arguments_in_words(field(event.data, path))


def field(data: Any, path: str) -> Any:
    for name in filter(None, path.split(".")):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _access(event: Glance) -> list[str]:
    data = event.data
    if "previous" in data:
        name = "groups" if "groups" in data else "roles"
        before, after = (", ".join(map(str, data.get(key) or ())) or "none" for key in ("previous", name))
        return [f"{name}: {before} \N{RIGHTWARDS ARROW} {after}"]
    return [
        f"token {data['token_id']}" if "token_id" in data else "",
        f"roles: {_words(data['roles'])}" if data.get("roles") else "",
        "can approve" if data.get("can_approve") else "",
    ]


def _starts(addresses: Collection[str]) -> dict[str, bytes]:
    if not addresses:
        return {}
    start = Substr("content", 1, 4 * LONGEST_HINT + 4, output_field=BinaryField())
    found = Artifact.objects.filter(pk__in=addresses).values_list("pk", start)
    # The cut may fall inside a character.
    return {
        key: bytes(each).decode(errors="ignore").encode() for key, each in found if not isinstance(each, str)
    }


def _decoded(payload: str, starts: dict[str, bytes]) -> JsonObject:
    try:
        data = encoding.decode(payload, starts)
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {words}" for name, item in value.items() if (words := _words(item)))
    if isinstance(value, list):
        return ", ".join(map(_words, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None or str(value).startswith("artifact:json:") else str(value)
