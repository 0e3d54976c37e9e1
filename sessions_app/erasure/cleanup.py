"""What follows an erasure's commit: removing folders, and clearing old bytes out of the database's files.

Each step is a row until it is done, so one that a crash or a full disk stopped is taken up again.
"""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.db import DatabaseError, connection
from django.db.models import Model, QuerySet

from events_app import installation, store
from events_app.audit import shadow_tables
from events_app.models import Cleanup
from events_app.store import triggers
from sessions_app.tools.sandbox import journal
from sessions_app.tools.sandbox.processes import system_path

logger = logging.getLogger(__name__)

Step = Cleanup.Step

SECONDS_FOR_READERS = 10
# Longer than a waiting writer sleeps between two tries, so that each gets its turn.
PAUSE_SECONDS = 0.11

# A rewrite holds up every writer, so one that failed is not tried again at once.
RETRY_AFTER = {
    Step.REMOVE: timedelta(minutes=10),
    Step.VACUUM: timedelta(hours=1),
    Step.CHECKPOINT: timedelta(minutes=1),
}


def schedule(paths: Iterable[Path], *, vacuum: bool) -> None:
    """Call it inside the erasure's transaction."""
    now = datetime.now(UTC)
    steps = [Cleanup(step=Step.REMOVE, path=str(path), due_at=now) for path in sorted(paths)]
    if vacuum:
        steps += [Cleanup(step=step, due_at=now) for step in (Step.VACUUM, Step.CHECKPOINT)]
    Cleanup.objects.bulk_create(steps)


def finish_due() -> None:
    if (due := Cleanup.objects.filter(due_at__lte=datetime.now(UTC))).exists():
        with installation.one_process_at_a_time("erasure"):
            for problem in finish(due):
                logger.error("%s", problem)


def finish(steps: QuerySet[Cleanup]) -> list[str]:
    """Take these steps, under the erasure lock. Gives a sentence for each that failed."""
    problems = []
    # Folders go first, since their rows name them and are thus content as well.
    for removal in steps.filter(step=Step.REMOVE):
        failure = remove(Path(removal.path))
        _settle(Cleanup.objects.filter(id=removal.id), Step.REMOVE, has_failed=bool(failure))
        if failure:
            problems.append(f"{removal.path} could not be removed ({failure}).")
    for step, take in ((Step.VACUUM, _vacuum), (Step.CHECKPOINT, _checkpoint)):
        if steps.filter(step=step).exists():
            try:
                failure = take()
            except DatabaseError as error:
                failure = " ".join(str(error).split())
            _settle(Cleanup.objects.filter(step=step), step, has_failed=bool(failure))
            if failure:
                problems.append(f"The database's files may still hold old bytes ({failure}).")
    return [f"{problem} A server tries again by itself, and so does erasing again." for problem in problems]


def remove(path: Path) -> str:
    """Remove a file or a folder without following links. Gives why that failed, if it did."""
    # What a crashed command left in its private view belongs to the folder too.
    journal.recover(path)
    shutil.rmtree(journal.kept_for(path), ignore_errors=True)
    # Unlike `shutil.rmtree`, these manage folders that are locked, or nested too deeply for a path.
    commands = [["chmod", "-R", "u+rwX"]] * (not path.is_symlink()) + [["rm", "-rf"]]
    for command in commands:
        done = subprocess.run([*command, path], env={"PATH": system_path()}, capture_output=True, check=False)
    if not os.path.lexists(path):
        return ""
    return done.stderr.decode(errors="replace").strip().rpartition(": ")[2] or "it is still there"


def _settle(rows: QuerySet[Cleanup], step: Step, *, has_failed: bool) -> None:
    with store.writing():
        if has_failed:
            rows.update(due_at=datetime.now(UTC) + RETRY_AFTER[step])
            return
        rows.delete()
        if step == Step.VACUUM and not Cleanup.objects.filter(step=Step.CHECKPOINT).exists():
            Cleanup.objects.create(step=Step.CHECKPOINT, due_at=datetime.now(UTC))


def _vacuum() -> str:
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            # `secure_delete` misses pages that were freed without it, and what moving rows leaves in a page.
            cursor.execute("VACUUM")
        else:
            models: list[type[Model]] = [*shadow_tables.tables(), Cleanup]
            tables = map(
                connection.ops.quote_name, (*triggers.TABLES, *(each._meta.db_table for each in models))
            )
            # The planner's statistics hold samples of the columns, so they are taken again too.
            cursor.execute(f"VACUUM (ANALYZE, INDEX_CLEANUP ON) {', '.join(tables)}")
    return ""


def _checkpoint() -> str:
    if connection.vendor != "sqlite":
        return ""
    with connection.cursor() as cursor:
        [usual] = cursor.execute("PRAGMA busy_timeout").fetchone()
        # It holds up the writers while it waits for the readers, so it waits briefly and often.
        cursor.execute("PRAGMA busy_timeout = 200")
        try:
            give_up_at = time.monotonic() + SECONDS_FOR_READERS
            while cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > give_up_at:
                    return "a reader, such as a backup, still needs the write-ahead log"
                time.sleep(PAUSE_SECONDS)
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual}")
    return ""
