import re
import stat
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationError

from events_app.common.config.faults import MAX_FAULTS, Fault, FaultyFile
from events_app.common.config.validation_errors import explain
from events_app.common.values import JsonObject

Shape = TypeVar("Shape")

MAX_FILE_BYTES = 1024 * 1024
MAX_NESTING = 32

# The parser's work grows with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(r"(?:\.[ \t]*+[\w-]++[ \t]*+){64}")
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?|'
    r"'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_LOOKALIKES = {
    "\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}": "use straight quotes",
    "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}": "use straight quotes",
    "\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}": "delete the hidden character",
    "\0": "save it as UTF-8",
}


class Table(BaseModel):
    """A table in a file that people write. An unknown key is a fault."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _absolute(path: Path) -> Path:
    if "\0" in str(path) or not str(path).startswith(("/", "~/")):
        raise ValueError("expected a path that starts with / or ~/")
    return path.expanduser()


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]


def as_list(given: Any) -> Any:
    """A validator for a key that holds a list, and may be given one string instead."""
    return [given] if isinstance(given, str) else given


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        status = path.stat()
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise FaultyFile([Fault(str(path), "", "is not an ordinary file")])
        if status.st_size > most_bytes:
            raise FaultyFile([Fault(str(path), "", f"is larger than {most_bytes:,} bytes")])
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FaultyFile([Fault(str(path), "", f"cannot be read: {error.strerror}")]) from error
    except UnicodeDecodeError as error:
        raise FaultyFile([Fault(str(path), "", "is not UTF-8 text", "save it as UTF-8")]) from error


def parse_toml(text: str, file: str) -> JsonObject:
    too_deep = FaultyFile([Fault(file, "", f"is nested more than {MAX_NESTING} levels deep")])
    if _ENDLESS_KEY.search(_STRING_OR_COMMENT.sub("_", text)):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FaultyFile([Fault(file, "", f"is not valid TOML: {error}", _hint(text, str(error)))]) from error
    level: list[Any] = [data]
    for _ in range(MAX_NESTING):
        inside = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return data


def validate(shape: TypeAdapter[Shape], data: Any, file: str, *, under: str = "") -> Shape:
    try:
        return shape.validate_python(data)
    except ValidationError as error:
        problems = error.errors(include_url=False)[:MAX_FAULTS]
        raise FaultyFile(explain(problems, shape.json_schema(), file, under)) from error


def _hint(text: str, report: str) -> str:
    if "Unescaped '\\'" in report or "Invalid hex value" in report:
        return "write a string that holds backslashes in single quotes"
    found = re.search(r"at line (\d+), column (\d+)", report)
    character = text.split("\n")[int(found[1]) - 1][int(found[2]) - 1 :][:1] if found else ""
    return next((hint for group, hint in _LOOKALIKES.items() if character and character in group), "")
