"""Says in words what a JSON Schema allows."""

import json
import re
from collections.abc import Callable

from tests.reference.markdown import code, described, either, table

_PLAIN = {"string": "string", "integer": "whole number", "number": "number", "boolean": "`true` or `false`"}
_FORMATS = {"path": "path", "uri": "URL", "uuid": "UUID", "date-time": "time", "ipvanynetwork": "IP range"}


class Words:
    """`name_of` gives the words for one of the schema's records. `mapping` is "table" or "object"."""

    def __init__(self, schema: dict, name_of: Callable[[str], str], mapping: str = "table") -> None:
        self.shared, self.name_of, self.mapping = schema.get("$defs", {}), name_of, mapping

    def type(self, about: dict) -> str:
        if "$ref" in about:
            name = referred(about)
            return self.name_of(name) if "properties" in self.shared[name] else self.type(self.shared[name])
        if choices := about.get("anyOf") or about.get("oneOf"):
            return self._one_of(choices)
        if choices := about.get("enum") or ([about["const"]] if "const" in about else None):
            return either(map(code, choices))
        match about.get("type"):
            case None:
                return "any value"
            case "null":
                return "`null`"
            case "array":
                return "pair" if "prefixItems" in about else f"list of {self._several(about['items'])}"
            case "object":
                held = self._several(values_of(about))
                return self.mapping if held == "values" else f"{self.mapping} of {held}"
            case "string" if about.get("examples") == ["30m"]:
                return "duration"
            case kind:
                return _FORMATS.get(about.get("format")) or _PLAIN[kind] + _range(about)

    def keys(self, record: dict, heading: str, subject: str) -> str:
        """A row for each key, with those that must be given first."""
        required, rows = record.get("required", ()), []
        for key, about in sorted(record["properties"].items(), key=lambda pair: pair[0] not in required):
            meaning = described(about.get("description"), f"{key} of {subject}")
            rows.append(
                (code(key), self.type(about), "required" if key in required else _default(about), meaning)
            )
        return table((heading, "Type", "Default", "Meaning"), rows)

    def _one_of(self, choices: list[dict]) -> str:
        words = [self.type(choice) for choice in choices]
        match choices:
            case [{"type": "string"}, {"type": "array", "items": items}] if "](#" not in words[1]:
                return f"{self.type(items)}, or a list of them"
            case [{"type": "string", "pattern": _}, {"type": "integer"}]:
                return "size"
            case [{"type": "integer"}, {"type": "number"}]:
                return "number"
        return ", or ".join(words) if any(" or " in each for each in words) else either(words)

    def _several(self, about: dict) -> str:
        nouns = r"^(string|table|object|pair|path|list|UUID|IP range|whole number)\b|\btable(?=\]\()"
        return re.sub(nouns, r"\g<0>s", self.type(about)).replace("any value", "values")


def referred(about: dict) -> str:
    return about["$ref"].rpartition("/")[2]


def values_of(mapping: dict) -> dict:
    """The schema of what is kept under each name, in a table whose names are the user's own."""
    held = next(iter(mapping.get("patternProperties", {}).values()), mapping.get("additionalProperties"))
    return held if isinstance(held, dict) else {}


def _range(about: dict) -> str:
    least, most = about.get("minimum"), about.get("maximum")
    # A bound as high as this only guards against overflow.
    if least is not None and most is not None and most < 1_000_000:
        return f", {least:,} to {most:,}"
    return f", from {least:,}" if least is not None and least > 1 else ""


def _default(about: dict) -> str:
    default = about.get("default")
    return "" if default in (None, "", {}) else code(json.dumps(default))
