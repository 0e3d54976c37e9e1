"""Copying an installation that may be running, and making another from the copy."""

import fcntl
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError, connection

from events_app import canonical, installation, keys, store
from events_app.common import storage
from events_app.common.errors import CorrexError
from events_app.store import restore_marker
from events_app.store.restore_marker import Marker

MANIFEST = "backup.json"
DRAFT_PREFIX = ".correx-backup-draft-"
DATABASE_FILES = {"sqlite": "correx.sqlite3", "postgresql": "correx.dump"}


class BackupFailed(CorrexError):
    code = "backup_failed"


def back_up(folder: Path, say: Callable[[str], None]) -> None:
    """Write the database, the key and the config into a new folder, which appears only when it is whole."""
    folder = folder.resolve()
    with _explained():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BackupFailed(f"{folder} exists. Name a new or empty folder.")
        if folder.is_relative_to(settings.CORREX_CONFIG_DIR):
            raise BackupFailed("A backup holds the config folder, so it cannot be inside it.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(folder.parent)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=DRAFT_PREFIX) as scratch, _held(scratch):
            draft = Path(scratch, "backup")
            draft.mkdir(mode=0o700)
            say(f"Copying the database {connection.settings_dict['NAME']}, at event {store.last_id()}.")
            _dump(copy := draft / DATABASE_FILES[connection.vendor])
            shutil.copytree(
                settings.CORREX_CONFIG_DIR,
                draft / "config",
                ignore=_not_config,
                ignore_dangling_symlinks=True,
            )
            made = {
                "database": connection.vendor,
                "bytes": copy.stat().st_size,
                "at": canonical.timestamp(datetime.now(UTC)),
                "key": keys.fingerprint(),
            }
            (draft / MANIFEST).write_text(json.dumps(made, indent=2) + "\n")
            for path in draft.rglob("*"):
                storage.flush(path)
            # Last, so that a backup that is killed during the slow part leaves no key behind.
            _copy_privately(keys.key_path(), draft / "secret")
            storage.flush(draft)
            draft.replace(folder)
        storage.flush(folder.parent)


def _remove_abandoned_drafts(parent: Path) -> None:
    for draft in parent.glob(f"{DRAFT_PREFIX}*"):
        # Another backup may be writing it, or it may be another user's.
        with suppress(OSError), _held(draft):
            shutil.rmtree(draft)


@contextmanager
def _held(folder: Path | str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def begin_restore(folder: Path, say: Callable[[str], None]) -> None:
    """Fill an installation that has no database yet, or go on with a restore of this backup that stopped.

    The database is marked from its first moment, and nothing starts on it until the marker is removed.
    """
    config = settings.CORREX_CONFIG_DIR
    with _explained():
        made_at = _check_fits(folder)
        has_config = any(config.glob("*.toml")) or any(config.glob("workflows/*"))
        marker = _earlier_attempt(made_at) or Marker(made_at, copies_config=not has_config)
        for needed in (settings.CORREX_DATA_DIR, config):
            needed.mkdir(mode=0o700, parents=True, exist_ok=True)
        say("Restoring the database.")
        _load(folder / DATABASE_FILES[connection.vendor], marker)
        if not keys.key_path().exists():
            with _replacing(keys.key_path()) as draft:
                _copy_privately(folder / "secret", draft)
        if marker.copies_config:
            shutil.copytree(folder / "config", config, dirs_exist_ok=True)
            for path in (*config.rglob("*"), config):
                storage.flush(path)
        else:
            say(f"Kept the config in {config}. The backup's is in {folder / 'config'}.")
    installation.prepare(say, restoring=True)


def _check_fits(folder: Path) -> str:
    """Refuse a backup that cannot be restored here, and otherwise give the time that it was made."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        vendor, key = manifest["database"], bytes.fromhex((folder / "secret").read_text())
        made_at = str(manifest["at"])
        # SQLite would take an empty file, left by a copy that failed, for a new database.
        is_whole = (folder / DATABASE_FILES[vendor]).stat().st_size == manifest["bytes"]
        is_whole &= (folder / "config").is_dir()
        is_whole &= keys.derive_from(key, "fingerprint").hex() == manifest["key"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        is_whole = False
    if not is_whole:
        raise BackupFailed(f"{folder} is not a whole folder written by `correx backup`.")
    if vendor != connection.vendor:
        advice = "Unset DATABASE_URL" if vendor == "sqlite" else "Set DATABASE_URL to an empty database"
        raise BackupFailed(f"This is a backup of {vendor}. {advice} to restore it.")
    if keys.key_path().exists() and keys.read_key() != key:
        raise BackupFailed(f"{keys.key_path()} is another installation's key. Use a new CORREX_DATA_DIR.")
    return made_at


def _earlier_attempt(made_at: str) -> Marker | None:
    """The marker that a restore of this backup left. Anything else in the database's place is refused."""
    is_postgresql = connection.vendor == "postgresql"
    if (is_postgresql or _sqlite_files()[0].exists()) and (marker := restore_marker.read()):
        if marker.backup != made_at:
            raise BackupFailed(
                f"The database holds an unfinished restore of another backup, made at {marker.backup}. "
                "Finish that one, or use new folders and an empty database."
            )
        return marker
    if is_postgresql:
        if connection.introspection.table_names():
            raise BackupFailed("The database that DATABASE_URL names has tables. Restore into an empty one.")
    elif existing := next((path for path in _sqlite_files() if path.exists()), None):
        raise BackupFailed(f"{existing} exists. Use a new CORREX_DATA_DIR.")
    return None


def _sqlite_files() -> list[Path]:
    # A write-ahead log left by another database would be played into the restored one.
    return [Path(f"{connection.settings_dict['NAME']}{suffix}") for suffix in ("", "-wal")]


def _dump(target: Path) -> None:
    target.touch(mode=0o600)
    if connection.vendor == "postgresql":
        _run_client("pg_dump", "--format=custom", f"--file={target}")
        return
    # In one step, which reads one snapshot. In several it would start again after every write.
    with (
        closing(sqlite3.connect(_sqlite_files()[0], timeout=30)) as live,
        closing(sqlite3.connect(target)) as copy,
    ):
        live.backup(copy)


def _load(source: Path, marker: Marker) -> None:
    """Each step is whole or absent, and one that an earlier attempt took is skipped."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            if restore_marker.read() is None:
                restore_marker.write(cursor, marker)
            if connection.introspection.table_names() == [restore_marker.TABLE]:
                options = ("--single-transaction", "--no-owner", "--no-privileges")
                _run_client("pg_restore", *options, str(source.resolve()))
            cursor.execute("ANALYZE")
    elif not _sqlite_files()[0].exists():
        with _replacing(_sqlite_files()[0]) as draft:
            _copy_privately(source, draft)
            with closing(sqlite3.connect(draft)) as copy:
                # With no journal, a killed attempt leaves none to be played into the next copy.
                copy.execute("PRAGMA journal_mode=OFF")
                restore_marker.write(copy, marker)
                copy.execute("PRAGMA journal_mode=WAL")


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    draft = target.with_name(f"{target.name}.restoring")
    try:
        yield draft
        storage.flush(draft)
        draft.replace(target)
        storage.flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def _run_client(program: str, *arguments: str) -> None:
    from psycopg.conninfo import make_conninfo
    from psycopg.pq import Conninfo

    if not shutil.which(program):
        raise BackupFailed(f"{program} is not on the PATH. Install PostgreSQL's client programs.")
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    given = {name: value for name, value in connection.get_connection_params().items() if name in known}
    # Not on the command line, where every user of the machine could read it.
    password = {"PGPASSWORD": given.pop("password")} if "password" in given else {}
    command = [program, "--no-password", f"--dbname={make_conninfo(**given)}", *arguments]
    done = subprocess.run(
        command, env=os.environ | password, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise BackupFailed(f"{program} failed: {' '.join(done.stderr.split())}")


def _not_config(folder: str, names: list[str]) -> list[str]:
    """The data folder may be the config folder, or lie inside it."""
    if Path(folder) == settings.CORREX_DATA_DIR:
        return [name for name in names if name != "workflows" and not name.endswith(".toml")]
    return [name for name in names if name == ".git" or Path(folder, name) == settings.CORREX_DATA_DIR]


def _copy_privately(source: Path, target: Path) -> None:
    target.touch(mode=0o600)
    shutil.copyfile(source, target)
    storage.flush(target)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, DatabaseError) as error:
        raise BackupFailed(f"Cannot copy the installation: {' '.join(str(error).split())}") from error
