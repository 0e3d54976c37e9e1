"""Finds the cases, and runs each in an installation of its own that is thrown away."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from django.conf import settings
from django.db import connection, connections
from django.test.utils import override_settings

from approvals_app.policy import loader as policy
from correx_site.cases import definition
from correx_site.cases.playing import Findings, play
from events_app import installation
from events_app.common.config.faults import FaultyFile
from events_app.common.errors import BadInput, CorrexError

FOLDER = "tests"
_OF_A_CONFIG = ("config.toml", "policy.toml", "workflows")


@dataclass(frozen=True)
class Report:
    path: Path
    title: str
    findings: Findings
    seconds: float

    @property
    def passed(self) -> bool:
        return self.findings == Findings()


def find(paths: Sequence[Path]) -> list[Path]:
    """List the case files. Each path must lead to one, or a mistyped path would pass unnoticed."""
    found = []
    for path in paths or [Path(settings.CORREX_CONFIG_DIR, FOLDER)]:
        folder = path / FOLDER if _is_config(path) or (path / FOLDER).is_dir() else path
        files = (file for file in sorted(folder.rglob("*")) if file.suffix.lower() == ".toml")
        visible = [
            file for file in files if not any(part[0] == "." for part in file.relative_to(folder).parts)
        ]
        cases = [path] if path.is_file() else visible
        if not cases:
            raise BadInput(
                f"Found no case in {folder}. `correx test --record SESSION` prints one to start from."
            )
        found += cases
    return list({path.resolve(): path for path in found}.values())


def run(paths: Sequence[Path]) -> Iterator[Report]:
    if connection.vendor != "sqlite" or settings.REDIS_URL:
        raise BadInput("Cases run only without DATABASE_URL and REDIS_URL, which `correx test` sees to.")
    with TemporaryDirectory(prefix="correx-test-") as scratch:
        empty, own = Path(scratch, "empty").resolve(), Path(scratch, "case").resolve()
        with _installation(empty, empty / "config"):
            installation.prepare(say=lambda line: None)
        for path in paths:
            began, title = time.monotonic(), ""
            shutil.copytree(empty, own)
            try:
                case = definition.load(path)
                title = case.title
                with _installation(own, _config_for(path, own / "config")):
                    if faults := policy.current().faults:
                        raise FaultyFile(faults)
                    findings = play(case)
            except CorrexError as error:
                findings = Findings(tuple(error.message.splitlines()))
            shutil.rmtree(own)
            yield Report(path, title, findings, time.monotonic() - began)


def _is_config(folder: Path) -> bool:
    return folder.name != FOLDER and any((folder / name).exists() for name in _OF_A_CONFIG)


def _config_for(case: Path, spare: Path) -> Path:
    """The folder above the case's `tests`, if it is a config folder or has workflows, or else the usual."""
    installed = Path(settings.CORREX_CONFIG_DIR)
    above = next((folder.parent for folder in case.absolute().parents if folder.name == FOLDER), None)
    if above and _is_config(above):
        return above
    if not (above and any(file.name != "pyproject.toml" for file in above.glob("*.toml"))):
        return installed
    (spare / "workflows").symlink_to(above)
    for file in (installed / "config.toml", installed / "policy.toml"):
        if file.exists():
            (spare / file.name).symlink_to(file)
    return spare


@contextmanager
def _installation(root: Path, config: Path) -> Iterator[None]:
    usual = connections.settings["default"]
    # Nothing here has to survive a power cut.
    options = usual["OPTIONS"] | {"init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"}
    _connect_to(usual | {"NAME": root / "data" / "correx.sqlite3", "OPTIONS": options})
    try:
        with override_settings(CORREX_CONFIG_DIR=config, CORREX_DATA_DIR=root / "data"):
            yield
    finally:
        _connect_to(usual)


def _connect_to(database: dict[str, object]) -> None:
    for opened in connections.all(initialized_only=True):
        opened.close()
        del connections[opened.alias]
    connections.settings["default"] = database
