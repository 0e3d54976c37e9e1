"""Values that could not be kept exactly, so that no expression or template may compute with them.

Such a value is taken out of the object that held it. The key `unreadable_values` then gives, under the
value's name, the `reason` and an `excerpt` for people and models.
"""

from collections.abc import Container
from typing import Any

from events_app.common.values import JsonObject

KEY = "unreadable_values"


class Unreadable(Exception):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"`{name}` cannot be read, because {reason}")


def entry(reason: str, excerpt: str = "") -> JsonObject:
    return {"reason": reason, "excerpt": excerpt}


def entries_of(holder: Any) -> dict[str, JsonObject]:
    listed = holder.get(KEY) if isinstance(holder, dict) else None
    return listed if isinstance(listed, dict) else {}


def refuse_key(holder: Any, name: Any) -> None:
    if isinstance(name, str) and (found := entries_of(holder).get(name)):
        raise Unreadable(name, found["reason"])


def refuse_within(value: Any, names: Container[str] | None = None) -> None:
    """Raise if `value` lacks a part at any depth, or only if that part has one of these `names`."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        for name in entries_of(item):
            if names is None or name in names:
                refuse_key(item, name)
        inner = item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()
        waiting += [part for part in inner if isinstance(part, dict | list | tuple)]
