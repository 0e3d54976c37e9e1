import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest
from django.db import connection

from events_app import dispatcher, store
from events_app.actors import SYSTEM
from events_app.payloads.sessions import SessionCompleted
from events_app.store import grouping, sql
from events_app.store.transactions import APPEND_LOCK
from tests.support.services import wait_until

WRITERS = 6


@pytest.fixture
def commits(any_home):
    seen = []
    stop = dispatcher.subscribe(lambda events: seen.append(len(events)))
    yield seen
    stop()


def queue_up(afters):
    """Each writer's outcome, when all of them queue behind one that holds the log."""
    holding, release = threading.Event(), threading.Event()

    def together(work):
        try:
            return store.together(work)
        finally:
            connection.close()

    def hold():
        holding.set()
        release.wait(60)

    def writer(after):
        return lambda: store.append(uuid4(), [SessionCompleted()], actor=SYSTEM, after=after)[0]

    with ThreadPoolExecutor(len(afters) + 1) as threads:
        threads.submit(together, hold)
        holding.wait(60)
        outcomes = [threads.submit(together, writer(after)) for after in afters]
        wait_until(lambda: len(grouping._queue) == len(afters) + 1)
        release.set()
    return outcomes


def test_writers_that_queue_share_one_commit(commits):
    events = [outcome.result() for outcome in queue_up([0] * WRITERS)]

    assert commits == [WRITERS]
    assert all(store.load(event.session_id)[0].row == event.row for event in events)


def test_one_writers_error_is_not_the_others(commits):
    *good, bad = queue_up([0] * WRITERS + [7])

    assert isinstance(bad.exception(), store.SequenceTaken)
    assert sorted(outcome.result().id for outcome in good) == [event.id for event in store.read()]
    assert sum(commits) == WRITERS


def test_a_process_waits_for_postgresqls_lock_only_once(postgres_home):
    """If it froze, each of its waiting transactions would stall the whole installation in turn."""
    ready = threading.Barrier(WRITERS + 1, timeout=60)

    def write():
        try:
            connection.ensure_connection()
            ready.wait()
            store.append(uuid4(), [SessionCompleted()], actor=SYSTEM, after=0)
        finally:
            connection.close()

    with ThreadPoolExecutor(WRITERS) as threads, psycopg.connect(postgres_home.database_url) as other:
        other.execute("SELECT pg_advisory_xact_lock(%s)", [APPEND_LOCK])
        for _ in range(WRITERS):
            threads.submit(write)
        ready.wait()
        waiting = wait_until(lambda: sql.fetch("SELECT pid FROM pg_locks WHERE NOT granted"))

    assert (len(waiting), store.last_id()) == (1, WRITERS)
