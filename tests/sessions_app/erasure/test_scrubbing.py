"""Old bytes leave a SQLite file without its being rewritten."""

import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.db import connection
from django.test.utils import CaptureQueriesContext

from events_app import store
from sessions_app.erasure import scrubbing
from tests.sessions_app.erasure.marked import MARK, assert_sound, erase, files_holding, noted


def connect(file):
    database = sqlite3.connect(file, timeout=30, isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; PRAGMA secure_delete=ON")
    return database


def test_sessions_that_were_written_side_by_side_go_one_by_one_with_no_rewrite(home):
    sessions = [noted(home, f"{MARK}-{number:02}-" * 20) for number in range(12)]

    with CaptureQueriesContext(connection) as queries:
        for number in (3, 4, 9, 2, 5, 8):
            assert erase(sessions[number].id).unfinished == []
            assert files_holding(home.data_dir, f"{MARK}-{number:02}-") == []

    assert "VACUUM" not in [query["sql"] for query in queries]
    assert f"{MARK}-07-" in str([event.payload for event in store.load(sessions[7].id)])
    assert_sound()


def test_copies_that_secure_delete_misses_go_while_another_process_writes(tmp_path):
    file, chance, done = tmp_path / "db", random.Random(1), threading.Event()

    def row(word):
        return f"{chance.random()}{word * chance.choice([1, 3, 9, 9, 9, 20, 500])}"

    def keep_writing():
        with closing(connect(file)) as other:
            while not done.wait(0.001):
                other.execute("INSERT INTO t VALUES (?)", [text := row("-new")])
                kept.append(text)

    with closing(connect(file)) as database, ThreadPoolExecutor(1) as pool:
        rows = [row(chance.choice([MARK, "-kept-kept"])) for _ in range(20_000)]
        kept = [text for text in rows if MARK not in text]
        database.executescript("CREATE TABLE t (text); CREATE INDEX i ON t (text); BEGIN")
        database.executemany("INSERT INTO t VALUES (?)", zip(rows))
        database.executescript(f"DELETE FROM t WHERE instr(text, '{MARK}'); PRAGMA wal_checkpoint(TRUNCATE)")
        assert files_holding(tmp_path, MARK)

        writing = pool.submit(keep_writing)
        try:
            subprocess.run([sys.executable, scrubbing.__file__, file], check=True)
        finally:
            done.set()
        writing.result()
        # This connection had the old pages in its cache.
        database.executescript("UPDATE t SET text = text || ''; PRAGMA wal_checkpoint(TRUNCATE)")

        assert files_holding(tmp_path, MARK) == []
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert [text for [text] in database.execute("SELECT text FROM t ORDER BY rowid")] == kept
