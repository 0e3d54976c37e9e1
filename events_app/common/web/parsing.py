"""JSON from clients, over REST and sockets alike: bounded, and refused with the cause named."""

import json
import math
import re
from collections import Counter
from itertools import chain
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from events_app.common.errors import BadInput
from events_app.common.web.wording import in_plain_words

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 64
# What is accepted gets stored, and then costs every reader by the value, far more than by the byte.
MAX_VALUES = 50_000
MAX_FORM_FIELDS = 1000
MAX_HEAD_BYTES = 16 * 1024
_PROBLEMS_SHOWN = 5
_SURROGATE = re.compile("[\ud800-\udfff]")

Shape = TypeVar("Shape", bound=BaseModel)


class Body(BaseModel):
    """A request. An unknown key is refused, as it is most often a misspelt one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class TooLarge(BadInput):
    code = "too_large"
    status = 413

    def __init__(self) -> None:
        super().__init__(f"A request may hold at most {MAX_BYTES:,} bytes.")


class _TooDeep(BadInput):
    def __init__(self) -> None:
        super().__init__(f"JSON may be nested at most {MAX_DEPTH} levels deep.")


def parse_json(given: str | bytes) -> Any:
    content = given.encode(errors="surrogatepass") if isinstance(given, str) else given
    if len(content) > MAX_BYTES:
        raise TooLarge
    try:
        data = json.loads(
            content.decode("utf-8-sig"),
            object_pairs_hook=_object,
            parse_float=_finite,
            parse_constant=_finite,
        )
    except UnicodeDecodeError as error:
        raise BadInput("The JSON is not UTF-8 text.") from error
    except RecursionError as error:
        raise _TooDeep from error
    except json.JSONDecodeError as error:
        raise BadInput(f"This is not valid JSON: {error}.") from error
    except ValueError as error:
        raise BadInput("The JSON holds a number with too many digits.") from error
    _check(data)
    return data


def validated(shape: type[Shape], data: Any) -> Shape:
    if not isinstance(data, dict):
        raise BadInput("Expected a JSON object.")
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        problems = []
        for problem in error.errors(include_url=False, include_input=False)[:_PROBLEMS_SHOWN]:
            field = ".".join(str(part)[:100] for part in problem["loc"])
            problems.append(f"{field}: " * bool(field) + in_plain_words(problem))
        raise BadInput("; ".join(problems)) from error


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        # Parsers differ on which value wins, so a client could be shown one and send another.
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadInput(f"The JSON has the key {key[:100]!r} twice.")
    return data


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise BadInput(f"JSON numbers must be finite, and {text[:40]} is not.")
    return number


def _check(data: Any) -> None:
    level, count = [data], 1
    for _ in range(MAX_DEPTH + 1):
        holders = [value for value in level if isinstance(value, dict | list)]
        keys = (key for holder in holders if isinstance(holder, dict) for key in holder)
        if any(isinstance(text, str) and _SURROGATE.search(text) for text in chain(level, keys)):
            raise BadInput("The JSON holds a lone surrogate (\\ud800 to \\udfff), which is not a character.")
        if not holders:
            return
        if (count := count + sum(map(len, holders))) > MAX_VALUES:
            raise BadInput(f"JSON may hold at most {MAX_VALUES:,} values.")
        level = [item for held in holders for item in (held.values() if isinstance(held, dict) else held)]
    raise _TooDeep
