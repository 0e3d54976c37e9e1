"""Finding text in a stored payload, including the long strings that were moved out into artifacts."""

from typing import Any

from django.db.models import BooleanField, Func, Q
from django.db.models.lookups import IContains

from events_app import canonical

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
    """`payload` is an expression that gives a payload as it is stored."""
    as_json = canonical.dumps(term)[1:-1]
    return Q(IContains(payload, as_json)) | Q(_InArtifacts(payload, as_text=term, as_json=as_json))
