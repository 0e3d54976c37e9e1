"""Moving an installation from SQLite to PostgreSQL, row for row, so that every hash and seal stays."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management.color import no_style
from django.db import DatabaseError, connection, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model
from filelock import FileLock, Timeout

from events_app import installation, keys, store
from events_app.audit.progress import Progress
from events_app.common.errors import CorrexError
from events_app.models import Artifact, KeyFingerprint
from events_app.store import moved_marker, triggers

SOURCE = "moving"


class MoveRefused(CorrexError):
    code = "move_refused"


def move(file: Path, say: Callable[[str], None], progress: Progress) -> None:
    if connection.vendor != "postgresql":
        raise MoveRefused("Set DATABASE_URL to the empty PostgreSQL database to move to.")
    if not file.is_file():
        raise MoveRefused(f"There is no SQLite database {file}.")
    no_runner = FileLock(settings.CORREX_DATA_DIR / "runner.lock", timeout=2)
    try:
        # The transaction holds SQLite's write lock, so nothing is appended behind the copy.
        with no_runner, _opened(file), transaction.atomic(using=SOURCE):
            _check_source(file)
            installation.prepare(say)
            models = _shared_models(file)
            moved_marker.retire(connections[SOURCE])
            with store.writing():
                if store.last_id():
                    raise MoveRefused("The PostgreSQL database has events of its own. Move to an empty one.")
                _copy(models, progress)
    except Timeout:
        raise MoveRefused("A Correx server is running on this data folder. Stop it first.") from None
    except DatabaseError as error:
        raise MoveRefused(f"Nothing was moved: {' '.join(str(error).split())}") from error
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


@contextmanager
def _opened(file: Path) -> Iterator[None]:
    source = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": file,
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
    connections.settings[SOURCE] = connections.configure_settings({"default": source})["default"]
    try:
        yield
    finally:
        connections[SOURCE].close()
        del connections[SOURCE], connections.settings[SOURCE]


def _check_source(file: Path) -> None:
    if moved_marker.is_retired(connections[SOURCE]):
        raise MoveRefused(f"{file} has been moved already.")
    if KeyFingerprint.objects.using(SOURCE).filter(fingerprint=keys.fingerprint()).first() is None:
        raise MoveRefused(f"The key {keys.key_path()} is not the one that {file} was made with.")


def _shared_models(file: Path) -> list[type[Model]]:
    """All but the job queue's, which only PostgreSQL has."""
    had, has = (
        set(MigrationRecorder(side).applied_migrations()) for side in (connections[SOURCE], connection)
    )
    labels = {label for label, _ in had}
    if had != {migration for migration in has if migration[0] in labels}:
        raise MoveRefused(f"{file} is from another release. Run `correx migrate` without DATABASE_URL first.")
    tables = connections[SOURCE].introspection.table_names()
    every = apps.get_models(include_auto_created=True)
    return [model for model in every if model._meta.db_table in tables and not model._meta.proxy]


def _copy(models: list[type[Model]], progress: Progress) -> None:
    quote, target = connection.ops.quote_name, connections["default"]
    done, total = 0, sum(model._base_manager.using(SOURCE).count() for model in models)
    with connection.cursor() as cursor:
        for model in models:
            table, fields = quote(model._meta.db_table), model._meta.concrete_fields
            if model._meta.db_table not in triggers.TABLES:
                # Setting up made some rows, such as content types, whose ids must be the source's.
                cursor.execute(f"DELETE FROM {table}")
            rows = (
                model._base_manager.using(SOURCE).order_by().values_list(*(each.attname for each in fields))
            )
            columns = ", ".join(quote(str(each.column)) for each in fields)
            with target.wrap_database_errors, cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows.iterator(chunk_size=8 if model is Artifact else 500):
                    copy.write_row(
                        [json.dumps(value) if isinstance(value, dict | list) else value for value in row]
                    )
                    if (done := done + 1) % 1000 == 0:
                        progress(done, total)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
