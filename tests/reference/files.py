"""The keys of the TOML files, from the schemas that editors are given."""

from collections.abc import Iterator

from correx_site.operations.file_schemas import schema_of
from tests.reference.markdown import code, described, either, link, page
from tests.reference.schemas import Words, referred, values_of
from workflows_app.expressions.jinja_sandbox import FILTERS

_SOURCE = "the models that load the file, and the docstring beneath each key"
_DURATION = 'A duration is text with a unit, such as `"90s"`, `"30m"`, `"12h"` or `"7d"`.'


def config() -> str:
    schema = schema_of("config")
    opening = (
        "`config.toml` is in the config folder. Every table is optional, and `NAME` is a name of your own."
    )
    size = 'A size is a number of bytes, or text such as `"4GiB"`.'
    headings = _headings(schema)
    index = " · ".join(
        link(heading) for heading in headings.values() if heading.replace(".NAME", "").count(".") == 0
    )
    return page(
        "The keys of config.toml", _SOURCE, f"{opening} {_DURATION} {size}", index, *_tables(schema, headings)
    )


def policy() -> str:
    return _file("The keys of policy.toml", schema_of("policy"))


def cases() -> str:
    return _file("The keys of a test case", schema_of("test"))


def workflow() -> str:
    schema = schema_of("workflow")
    shared = schema["$defs"]
    kinds = {name: shared[name] for name in map(referred, values_of(schema["properties"]["stages"])["oneOf"])}
    first, *others = (stage["properties"] for stage in kinds.values())
    common = {key: about for key, about in first.items() if all(other.get(key) == about for other in others)}
    headings = {}
    for name, stage in kinds.items():
        headings[name] = f"{code(stage['properties'].pop('kind')['const'])} stages"
        stage["properties"] = {key: about for key, about in stage["properties"].items() if key not in common}
    # The keys that all kinds share are listed once, as if they were a table of their own.
    kind = {"oneOf": [{"$ref": name} for name in kinds], "description": "What the stage does."}
    shared["Stage"] = {
        "description": "Every stage has these keys, and those of its kind.",
        "properties": {"kind": kind} | common,
        "required": ["kind"],
    }
    schema["properties"]["stages"]["additionalProperties"] = {"$ref": "Stage"}
    found = {name: heading.replace(".kind", "") for name, heading in _headings(schema).items()}
    keys = _file("The keys of a workflow", schema, found | headings)
    filters = either(map(code, sorted({*FILTERS, "string", "tojson"})), "and")
    return f"{keys}\n## Template filters\n\nA template can use Jinja's {filters}.\n"


def _file(title: str, schema: dict, headings: dict[str, str] | None = None) -> str:
    headings = headings or _headings(schema)
    opening = f"{described(schema.get('description'), title)} {_DURATION}"
    return page(
        title,
        _SOURCE,
        opening,
        _words(schema, headings).keys(schema, "Key", title),
        *_tables(schema, headings),
    )


def _tables(schema: dict, headings: dict[str, str]) -> Iterator[str]:
    for name, heading in headings.items():
        record = schema["$defs"][name]
        yield f"## {heading}"
        yield described(record.get("description"), name)
        yield _words(schema, headings).keys(record, "Key", name)


def _words(schema: dict, headings: dict[str, str]) -> Words:
    def name_of(name: str) -> str:
        heading = headings[name]
        if heading.endswith(" stages"):
            return link(heading, heading.removesuffix(" stages"))
        return link(heading, code(heading.strip("`[]").removesuffix(".NAME").rpartition(".")[2]) + " table")

    return Words(schema, name_of)


def _headings(schema: dict) -> dict[str, str]:
    """Head each table as TOML does, by the first place where it can be written."""
    headings = {}

    def visit(about: dict, path: str, in_list: bool = False) -> None:
        if "$ref" in about:
            name = referred(about)
            if name not in headings and "properties" in schema["$defs"][name]:
                headings[name] = code(f"[[{path}]]" if in_list else f"[{path}]")
                visit(schema["$defs"][name], path)
        for key, inner in about.get("properties", {}).items():
            visit(inner, f"{path}.{key}".lstrip("."))
        for choice in about.get("anyOf") or about.get("oneOf") or ():
            visit(choice, path, in_list)
        if about.get("items"):
            visit(about["items"], path, in_list=True)
        if held := values_of(about):
            visit(held, f"{path}.NAME")

    visit(schema, "")
    return headings
