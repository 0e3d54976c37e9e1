"""The functions that an expression may call. Those that are Python pay for their work."""

from collections.abc import Callable
from functools import cache
from typing import Any

from workflows_app.expressions import work_limit

BUILT_IN = {
    *("size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration", "dyn"),
    *("bytes", "double", "int", "type", "uint"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
}


def loop_range(items: Any, builds_list: bool) -> Any:
    work_limit.spend_on(items)
    # The library copies the list that it builds at every step.
    work_limit.spend(len(items) * (work_limit.PER_ITERATION + (len(items) if builds_list else 0)))
    # CEL walks a map in a different order each time.
    return sorted(items) if isinstance(items, dict) else items


def size(value: Any) -> int:
    work_limit.spend_on(value)
    return len(value)


@cache
def extensions() -> dict[str, Callable[..., Any]]:
    from cel import stdlib

    def join(items: list[Any], separator: str = "") -> str:
        work_limit.spend(len(items) * len(separator))
        return stdlib.join(items, separator)

    def replace(text: str, old: str, new: str) -> str:
        work_limit.spend(text.count(old) * len(new))
        return stdlib.replace(text, old, new)

    def string(value: Any) -> str:
        """Reached only for what the library's own cannot convert."""
        if not isinstance(value, bool):
            raise TypeError("it takes no list, map or null")
        return "true" if value else "false"

    def metered(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            work_limit.spend_on(arguments)
            return function(*arguments)

        return call

    functions: dict[str, Callable[..., Any]] = {
        "flatten": stdlib.flatten,
        "indexOf": stdlib.index_of,
        "join": join,
        "lowerAscii": stdlib.lower_ascii,
        "max": stdlib.max_,
        "min": stdlib.min_,
        "replace": replace,
        "slice": stdlib.slice_,
        "sort": stdlib.sort,
        "split": stdlib.split,
        "string": string,
        "substring": stdlib.substring,
        "sum": stdlib.sum_,
        "trim": stdlib.trim,
        "upperAscii": stdlib.upper_ascii,
    }
    return {name: metered(function) for name, function in functions.items()}
