"""Finding text in a stored payload, including the long strings that were moved out into artifacts."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import BooleanField, Func, Q
from django.db.models.lookups import IContains

from events_app import canonical, store
from events_app.admin.summaries import field
from events_app.envelope import Event
from events_app.payloads.erasure import ContentErased
from events_app.payloads.inference import InferenceStarted

AROUND = 30

# A short number turns up inside some hash or id of any large log.
_HASH_OR_ID = re.compile(r"[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# Both compare bytes with ASCII letters in lower case, since an artifact may hold NUL.
_IN_ARTIFACTS = {
    "sqlite": """CASE WHEN instr({payload}, 'artifact:') AND json_valid({payload}) THEN EXISTS (
        SELECT 1 FROM json_tree({payload}) AS found
        CROSS JOIN artifacts ON artifacts.sha256 = substr(found.atom, 15)
        WHERE instr(
            CAST(lower(CAST(artifacts.content AS TEXT)) AS BLOB),
            CASE substr(found.atom, 1, 14) WHEN 'artifact:text:' THEN %s WHEN 'artifact:json:' THEN %s END
        )
    ) ELSE FALSE END""",
    "postgresql": """CASE WHEN strpos({payload}, 'artifact:') > 0 THEN EXISTS (
        SELECT 1 FROM regexp_matches({payload}, '"artifact:(text|json):(\\w+)"', 'g') AS found
        WHERE (
            SELECT position(
                CASE found[1] WHEN 'text' THEN %s ELSE %s END
                IN decode(lower(encode(content, 'escape')), 'escape')
            ) FROM artifacts WHERE sha256 = found[2]
        ) > 0
    ) ELSE FALSE END""",
}


class _InArtifacts(Func):
    output_field = BooleanField()

    def __init__(self, payload: Any, *, as_text: str, as_json: str) -> None:
        super().__init__(payload)
        self.wanted = [as_text.encode().lower(), as_json.encode().lower()]

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        payload, parameters = compiler.compile(self.source_expressions[0])
        template = _IN_ARTIFACTS[connection.vendor]
        return template.format(payload=payload), [*parameters] * template.count("{payload}") + self.wanted


def mentions(payload: Any, term: str) -> Q:
    """A sieve for `passages`. `payload` is an expression that gives a payload as it is stored."""
    as_json = canonical.dumps(term)[1:-1]
    return Q(IContains(payload, as_json)) | Q(_InArtifacts(payload, as_text=term, as_json=as_json))


def passages(event_ids: Collection[int], paths: Collection[str], term: str) -> dict[int, str]:
    """For each of these events that has the term in a value under one of `paths`, the words around it.

    The names of fields, and the `true` and `null` of JSON, are not text that anyone wrote.
    """
    wanted, found = re.compile(re.escape(term), re.IGNORECASE), {}
    for event in store.read_ids(event_ids):
        for value in _values([field(_searched(event), path) for path in paths]):
            hit = wanted.search(value)
            if hit and (not _HASH_OR_ID.fullmatch(value) or (hit.start() == 0 and len(term) >= 8)):
                start, end = max(hit.start() - AROUND, 0), hit.end() + AROUND
                found[event.id] = (
                    "…" * (start > 0) + " ".join(value[start:end].split()) + "…" * (end < len(value))
                )
                break
    return found


def _searched(event: Event) -> Any:
    if event.is_erased:
        return event.outline
    try:
        data = event.data
    except (ValueError, RecursionError):
        return None
    # Every model call repeats the tools' descriptions, and an erasure repeats the events that it names.
    repeated = {InferenceStarted.type_name: "tools", ContentErased.type_name: "summary"}.get(event.type)
    return data | {repeated: None} if repeated and isinstance(data, dict) else data


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
