"""`config.toml`. Each part of Correx declares the top-level table that it reads."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from django.conf import settings
from pydantic import TypeAdapter

from events_app.common.config.faults import Fault, FaultyFile, suggest
from events_app.common.config.file_stamps import SAVING_SECONDS, Stamp, stamp_of
from events_app.common.config.toml import parse_toml, read_text, validate
from events_app.common.values import JsonObject

logger = logging.getLogger(__name__)

Shape = TypeVar("Shape")

_SECTIONS: dict[str, "ConfigSection[Any]"] = {}


class ConfigSection(Generic[Shape]):
    """One top-level table, which its app's `ready` registers. A missing table reads as `empty`."""

    def __init__(self, name: str, shape: type[Shape], *, empty: Any = None) -> None:
        self.name = name
        self.shape = TypeAdapter(shape)
        self.empty = {} if empty is None else empty

    def current(self) -> Shape:
        """The table as the file has it now or, while the file is faulty, as it last was in this process."""
        reading = _read()
        if reading.tables is None:
            raise FaultyFile(reading.faults)
        return cast(Shape, reading.tables[self.name])


@dataclass(frozen=True)
class _Reading:
    text: str | None
    tables: JsonObject | None
    faults: tuple[Fault, ...] = ()


_latest: dict[tuple[str, int], tuple[Stamp | None, _Reading]] = {}


def register(*sections: ConfigSection[Any]) -> None:
    _SECTIONS.update({section.name: section for section in sections})


def registered() -> list[ConfigSection[Any]]:
    return list(_SECTIONS.values())


def config_path() -> Path:
    return Path(settings.CORREX_CONFIG_DIR, "config.toml")


def faults() -> tuple[Fault, ...]:
    return _read().faults


def require_valid() -> None:
    if found := faults():
        raise FaultyFile(found)


def parse_config(text: str, file: str) -> JsonObject:
    data = parse_toml(text, file)
    found = [
        Fault(file, name, "unknown key", suggest(name, _SECTIONS)) for name in data if name not in _SECTIONS
    ]
    tables = {}
    for name, section in _SECTIONS.items():
        try:
            tables[name] = validate(section.shape, data.get(name, section.empty), file, under=name)
        except FaultyFile as error:
            found += error.faults
    if found:
        raise FaultyFile(found)
    return tables


def _read() -> _Reading:
    # This runs for every event that is appended, to mask the secrets that the config names.
    key = (f"{settings.CORREX_CONFIG_DIR}/config.toml", len(_SECTIONS))
    stamp, (seen, before) = stamp_of(key[0]), _latest.get(key, (None, None))
    reading = before if before and stamp and stamp == seen else _reread(config_path(), before)
    _latest[key] = stamp, reading
    return reading


def _reread(path: Path, before: _Reading | None) -> _Reading:
    text = None
    try:
        text = _text_of(path)
        if not text and before and before.text:
            # Believing a file that is half saved would drop the providers, and stop masking secrets.
            time.sleep(SAVING_SECONDS)
            text = _text_of(path)
        if before and before.text == text:
            return before
        reading = _Reading(text, parse_config(text, str(path)))
    except FaultyFile as error:
        reading = _Reading(text, before.tables if before else None, error.faults)
        if before and before.tables is not None and before.faults != error.faults:
            logger.warning("The config has faults, so its last good version stays in use: %s", error)
    return reading


def _text_of(path: Path) -> str:
    return read_text(path) if path.exists() else ""
