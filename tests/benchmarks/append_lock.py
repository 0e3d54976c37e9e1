"""The most appends a second that get through the log's one lock on PostgreSQL, with nothing else to do."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import django

from tests.support.postgres import Postgres

SECONDS = 4
SHAPES = ((1, 1), (1, 16), (2, 1), (2, 16), (4, 16))


def enter(folder, url):
    places = {"CORREX_CONFIG_DIR": str(folder / "config"), "CORREX_DATA_DIR": str(folder / "data")}
    os.environ.update(places, DJANGO_SETTINGS_MODULE="correx_site.settings", DATABASE_URL=url, REDIS_URL="")
    django.setup()
    from events_app import installation

    installation.prepare(lambda line: None)


def append_until(deadline):
    from django.db import connection

    from events_app import store
    from events_app.common.actors import SYSTEM
    from events_app.encoding import encode
    from events_app.payloads.sessions import SessionStarted
    from events_app.payloads.stages import StageCompleted, StageStarted

    step = [StageStarted(stage="step", kind="set"), StageCompleted(stage="step", output={}, transition=None)]
    # A guided session has a row to keep up to date, and no job.
    started = SessionStarted(
        kind="guided", workflow_id="count", workflow_hash="", workspace={"path": ""}, starter=SYSTEM
    )
    stream, count = uuid4(), 0
    store.append(stream, [started], actor=SYSTEM, after=0)
    while time.time() < deadline:
        store.together(store.Append(stream, [encode(payload) for payload in step], SYSTEM, after=None))
        count += 1
    connection.close()
    return count


def on_threads(threads, deadline):
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(append_until, [deadline] * threads))


def main():
    postgres = Postgres(fsync=True)
    most = max(processes for processes, _ in SHAPES)
    try:
        with tempfile.TemporaryDirectory(prefix="correx-benchmark-") as folder:
            where = Path(folder), postgres.url(postgres.create_database())
            pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(most)]
            for pool in pools:
                pool.submit(enter, *where).result()
            print("\nProcesses  Writers in each  Appends of two events a second")
            for processes, threads in SHAPES:
                deadline = time.time() + SECONDS
                counts = [pool.submit(on_threads, threads, deadline) for pool in pools[:processes]]
                print(
                    f"{processes:9} {threads:16} {sum(count.result() for count in counts) / SECONDS:31,.0f}"
                )
            for pool in pools:
                pool.shutdown()
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
