"""Reading one workflow folder from disk, again only where it has changed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.config.file_stamps import Stamp, stamp_of
from events_app.common.config.toml import read_text
from workflows_app.guided.file_set import MANIFESTS, File, Folder

MAX_FILE_BYTES = 1_000_000
MAX_FOLDER_BYTES = 32_000_000
MAX_ENTRIES = 5_000
MAX_DEPTH = 8


class _Seen(NamedTuple):
    folder: Folder
    stamps: dict[str, Stamp | None]


_seen: dict[Path, _Seen] = {}


def is_guided(path: Path) -> bool:
    # Unlike Path.is_file, this is false for a folder that cannot be entered.
    return any(os.path.isfile(path / name) for name in MANIFESTS)  # noqa: PTH113


def read_folder(path: Path) -> Folder:
    """The same object for as long as the content is the same."""
    before = _seen.get(path, _Seen(Folder(path.name, {}), {}))
    files, stamps, size = {}, dict[str, Stamp | None](), 0
    try:
        for name, entry in _definition_files(path):
            stamps[name], status = stamp_of(entry.path), entry.stat()
            if (size := size + min(status.st_size, MAX_FILE_BYTES)) > MAX_FOLDER_BYTES:
                raise _too_much(path, f"{MAX_FOLDER_BYTES:,} bytes of definitions")
            is_unchanged = stamps[name] is not None and stamps[name] == before.stamps.get(name)
            files[name] = before.folder.files[name] if is_unchanged else _read(entry, status, path)
    except OSError as error:
        raise FaultyFile([Fault(str(error.filename), "", f"cannot be read: {error.strerror}")]) from error
    if not any(name in files for name in MANIFESTS):
        raise FaultyFile([Fault(str(path), "", f"has no {MANIFESTS[0]}")])
    folder = before.folder if files == before.folder.files else Folder(path.name, dict(sorted(files.items())))
    _seen[path] = _Seen(folder, stamps)
    return folder


def _definition_files(path: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    waiting, count = [(str(path), "")], 0
    while waiting:
        directory, under = waiting.pop()
        with os.scandir(directory) as listing:
            for entry in listing:
                if (count := count + 1) > MAX_ENTRIES:
                    raise _too_much(path, f"{MAX_ENTRIES:,} files")
                name = under + entry.name
                # Editors' swap files start with a dot, and a name that is not text cannot be referred to.
                if entry.name.startswith(".") or not entry.name.isprintable():
                    continue
                if entry.is_dir(follow_symlinks=False) and name.count("/") < MAX_DEPTH:
                    waiting.append((entry.path, f"{name}/"))
                elif _is_definition(name) and entry.is_file():
                    yield name, entry


def _is_definition(name: str) -> bool:
    return name.endswith(".md" if name.startswith(("techniques/", "resources/")) else (".yaml", ".yml"))


def _read(entry: os.DirEntry[str], status: os.stat_result, folder: Path) -> File:
    path = Path(entry.path)
    if entry.is_symlink() and not any(
        path.resolve().is_relative_to(inside.resolve()) for inside in (folder, folder.parent)
    ):
        return File(problem="is a link that leads out of the workflows folder")
    if status.st_size > MAX_FILE_BYTES:
        return File(problem=f"is larger than {MAX_FILE_BYTES:,} bytes")
    try:
        return File(read_text(path))
    except FaultyFile as error:
        return File(problem=error.faults[0].message)


def _too_much(path: Path, limit: str) -> FaultyFile:
    return FaultyFile([Fault(str(path), "", f"holds more than {limit}")])
