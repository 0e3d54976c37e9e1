import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from events_app.values import JsonObject
from workflows_app.sources.faults import Fault, FaultyFile

Shape = TypeVar("Shape")


class Table(BaseModel):
    """A table in a file that people write. An unknown key is a fault."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FaultyFile([Fault(str(path), "", f"cannot be read: {error.strerror}")]) from error
    except UnicodeDecodeError as error:
        raise FaultyFile([Fault(str(path), "", "is not UTF-8 text", "save it as UTF-8")]) from error


def parse_toml(text: str, file: str) -> JsonObject:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FaultyFile([Fault(file, "", f"is not valid TOML: {error}")]) from error


def validate(shape: TypeAdapter[Shape], data: Any, file: str, *, under: str = "") -> Shape:
    try:
        return shape.validate_python(data)
    except ValidationError as error:
        raise FaultyFile(
            [
                Fault(
                    file,
                    ".".join(str(part) for part in (under, *problem["loc"]) if part != ""),
                    problem["msg"],
                )
                for problem in error.errors()
            ]
        ) from error
