"""Every type of event, with the fields of its payload."""

import inspect
import re
from collections.abc import Iterator
from itertools import groupby

from pydantic.json_schema import models_json_schema

from events_app.common.values import Value
from events_app.payloads import PAYLOAD_TYPES
from tests.reference.markdown import code, described, link, page, sentence, table
from tests.reference.schemas import Words

_OPENING = """\
These are the types of event in the log, and the fields of each one's `payload`. A field marked with `?`
may be missing from an event that an older release wrote. A later release may add types and fields, so
ignore those that you do not know."""


def events() -> str:
    # Tests define payloads of their own.
    types = {name: shape for name, shape in sorted(PAYLOAD_TYPES.items()) if _is_ours(shape)}
    _, schema = models_json_schema([(shape, "validation") for shape in types.values()])
    words = Words(schema, link, mapping="object")
    shapes = {shape.__name__: shape for shape in _descendants(Value) if _is_ours(shape)}

    def section(heading: str, shape: type[Value]) -> Iterator[str]:
        record = schema["$defs"][shape.__name__]
        notes = dict(_comments_above_fields(shape))
        rows = [
            (
                code(key) + ("" if key in record.get("required", ()) else "?"),
                words.type(about),
                notes.get(key, ""),
            )
            for key, about in record["properties"].items()
        ]
        yield f"### {heading}"
        yield _as_json(described(record.get("description"), heading))
        width = 3 if notes else 2
        yield table(("Field", "Type", "Note")[:width], (row[:width] for row in rows))

    families = groupby(types, key=lambda name: name.partition(".")[0])
    index = "\n".join("- " + ", ".join(link(code(name)) for name in names) for _, names in families)
    records = {name: shapes[name] for name, about in schema["$defs"].items() if "properties" in about}
    return page(
        "Events",
        "`events_app/payloads`",
        _OPENING,
        index,
        "## Types of event",
        *(block for name, shape in types.items() for block in section(code(name), shape)),
        "## Records inside events",
        *(
            block
            for name, shape in records.items()
            if shape not in types.values()
            for block in section(name, shape)
        ),
    )


def _is_ours(shape: type) -> bool:
    return shape.__module__.startswith(("events_app.payloads.", "events_app.common."))


def _descendants(shape: type) -> Iterator[type]:
    for child in shape.__subclasses__():
        yield child
        yield from _descendants(child)


def _comments_above_fields(shape: type) -> Iterator[tuple[str, str]]:
    for comment, field in re.findall(r"((?:^    # .*\n)+)    (\w+):", inspect.getsource(shape), re.M):
        yield field, _as_json(sentence(comment.replace("    # ", "")))


def _as_json(text: str) -> str:
    return re.sub(r"\bNone\b", "`null`", text)
