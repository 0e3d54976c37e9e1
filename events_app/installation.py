"""Making, or checking, the folders, key and schema that a process needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError, connection
from filelock import FileLock

from events_app import keys, upgrading
from events_app.common.errors import CorrexError
from events_app.models import KeyFingerprint
from events_app.store import moved_marker, restore_marker
from events_app.store.transactions import APPEND_LOCK
from events_app.store.triggers import install_triggers

LOCKS = {"setup": APPEND_LOCK + 1, "traces": APPEND_LOCK + 2, "erasure": APPEND_LOCK + 3}


class SetupFailed(CorrexError):
    code = "setup_failed"
    status = 503


def prepare(say: Callable[[str], None], *, create: bool = True, restoring: bool = False) -> None:
    """Safe to call on every start, and from several processes at once."""
    if not create:
        require_existing()
    with _explained():
        _make_folder(settings.CORREX_CONFIG_DIR, say)
        _make_folder(settings.CORREX_DATA_DIR, say)
        with one_process_at_a_time():
            moved_marker.refuse_if_retired()
            if not restoring:
                restore_marker.refuse_if_present()
            upgrading.migrate(say)
            if not KeyFingerprint.objects.exists():
                if keys.create_key():
                    say(f"Made the key {keys.key_path()}. Back it up with the database.")
                install_triggers(using=connection.alias)
                KeyFingerprint.objects.create(fingerprint=keys.fingerprint())
        check_key()


def require_existing() -> None:
    """Refuse unless there is an installation that can be used. This makes and changes nothing."""
    name = connection.settings_dict["NAME"]
    with _explained():
        # Connecting to SQLite would make the file.
        if connection.vendor != "sqlite" or Path(name).exists():
            moved_marker.refuse_if_retired()
            restore_marker.refuse_if_present()
            tables = connection.introspection.table_names()
            if KeyFingerprint._meta.db_table in tables and KeyFingerprint.objects.exists():
                return
    raise SetupFailed(
        f"There is no Correx installation in the database {name}. Set CORREX_DATA_DIR and DATABASE_URL "
        "as they are for the server, or make an installation with `correx serve`."
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupFailed(f"Cannot use {error.filename}: {error.strerror}.") from error
    except DatabaseError as error:
        raise SetupFailed(f"Cannot use the database: {' '.join(str(error).split())}") from error


def check_key() -> None:
    """Refuse a missing or different key: with it nothing could be loaded, and new seals would be wrong."""
    path = keys.key_path()
    if not path.exists():
        raise keys.KeyUnusable(
            f"The key {path} is missing. Restore the one that this database was made with."
        )
    if keys.derive_from(keys.read_key(), "fingerprint").hex() != KeyFingerprint.objects.get().fingerprint:
        raise keys.KeyUnusable(f"The key {path} is not the one that this database was made with.")


@contextmanager
def one_process_at_a_time(job: str = "setup") -> Iterator[None]:
    if connection.vendor != "postgresql":
        with FileLock(settings.CORREX_DATA_DIR / f"{job}.lock"):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [LOCKS[job]])
        try:
            yield
        finally:
            cursor.execute("SELECT pg_advisory_unlock(%s)", [LOCKS[job]])


def _make_folder(folder: Path, say: Callable[[str], None]) -> None:
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        say(f"Made the folder {folder}.")
