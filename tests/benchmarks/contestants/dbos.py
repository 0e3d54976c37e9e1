"""DBOS with its polling turned down to 10 ms and, on SQLite, the write-ahead log that the others have."""

import sqlite3
import threading
import time
from contextlib import closing

from dbos import DBOS

from tests.benchmarks.contestants import STEPS

waiting, went_on = threading.Event(), threading.Event()
times = {}


@DBOS.step()
def add_one(n):
    return n + 1


@DBOS.step()
def after():
    times["next_step"] = time.perf_counter()
    went_on.set()


@DBOS.workflow()
def count():
    n = 0
    for _ in range(STEPS):
        n = add_one(n)
    return n


@DBOS.workflow()
def ask():
    waiting.set()
    DBOS.recv(timeout_seconds=60)
    after()


class Contestant:
    def __init__(self, folder, url):
        path = folder / "dbos.sqlite3"
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        config = {
            "name": "benchmark",
            "system_database_url": url or f"sqlite:///{path}",
            "log_level": "ERROR",
        }
        DBOS(config=config | {"notification_listener_polling_interval_sec": 0.01, "sys_db_pool_size": 24})
        DBOS.launch()

    def session(self):
        assert count() == STEPS

    def approval(self):
        waiting.clear()
        went_on.clear()
        handle = DBOS.start_workflow(ask)
        waiting.wait()
        # Let it reach its wait, as it would have long before a person answered.
        time.sleep(0.03)
        DBOS.send(handle.workflow_id, "approved")
        approved_at = time.perf_counter()
        went_on.wait()
        handle.get_result()
        return max(times["next_step"] - approved_at, 0)

    def close(self):
        DBOS.destroy()
