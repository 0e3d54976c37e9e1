"""The floor: one INSERT and COMMIT a step, straight on the driver."""

import sqlite3
import threading
from contextlib import nullcontext

import psycopg

from tests.benchmarks.contestants import STEPS


class Contestant:
    def __init__(self, folder, url, model_url):
        self.path, self.url, self.local = folder / "raw.sqlite3", url, threading.local()
        # Writers queue here, because SQLite's busy handler would make them sleep.
        self.turn = nullcontext() if url else threading.Lock()
        self.connection().execute("CREATE TABLE steps (step integer, payload text)")

    def connection(self):
        if not hasattr(self.local, "connection"):
            if self.url:
                self.local.connection = psycopg.connect(self.url, autocommit=True)
            else:
                self.local.connection = sqlite3.connect(self.path, isolation_level=None, timeout=60)
                self.local.connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        return self.local.connection

    def session(self):
        connection = self.connection()
        for step in range(STEPS):
            with self.turn:
                connection.execute(f"INSERT INTO steps VALUES ({step}, 'done')")
