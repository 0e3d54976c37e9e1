"""What the loader knows about tools, which live in a higher package."""

from collections.abc import Callable

from events_app.common.values import JsonObject

Lookup = Callable[[str], JsonObject | None]

_lookup: Lookup | None = None


def use_tools(lookup: Lookup) -> None:
    """`lookup(name)` gives the JSON Schema of a tool's arguments, or None if that is not known yet.

    For a tool that does not exist it raises a `CorrexError`, whose message becomes the fault. It is asked
    at every session's start, so it must be quick and start nothing.
    """
    global _lookup
    _lookup = lookup


def parameters_of(tool: str) -> JsonObject | None:
    return _lookup(tool) if _lookup else None
