import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import psycopg
import pytest
from django.db import DataError, IntegrityError, InternalError, OperationalError, connection
from django.test.utils import CaptureQueriesContext

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.encoding import encode
from events_app.payloads.sessions import SessionCompleted
from events_app.store import group_commit, listeners, sql
from events_app.store.appending import append_all
from events_app.store.transactions import APPEND_LOCK
from tests.support.services import wait_until

WRITERS = 6


@pytest.fixture
def commits(any_home):
    seen = []
    stop = listeners.subscribe(lambda events: seen.append(len(events)))
    yield seen
    stop()


def as_data(after):
    return store.Append(uuid4(), [encode(SessionCompleted())], SYSTEM, after)


def as_function(after):
    return lambda: store.append(uuid4(), [SessionCompleted()], actor=SYSTEM, after=after)


def queue_up(works):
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

    with ThreadPoolExecutor(len(works) + 1) as threads:
        threads.submit(together, hold)
        holding.wait(60)
        outcomes = [threads.submit(together, work) for work in works]
        wait_until(lambda: len(group_commit._queue) == len(works) + 1)
        release.set()
    return outcomes


@pytest.mark.parametrize("work", [as_data, as_function])
def test_writers_that_queue_share_one_commit(commits, work):
    events = [outcome.result()[0] for outcome in queue_up([work(0) for _ in range(WRITERS)])]

    assert commits == [WRITERS]
    assert all(store.load(event.session_id)[0].row == event.row for event in events)


@pytest.mark.parametrize("work", [as_data, as_function])
def test_one_writers_error_is_not_the_others(commits, work):
    *good, bad = queue_up([work(after) for after in [0] * WRITERS + [7]])

    assert isinstance(bad.exception(), store.SequenceTaken)
    assert sorted(outcome.result()[0].id for outcome in good) == [event.id for event in store.read()]
    assert sum(commits) == WRITERS


def test_a_row_that_the_database_refuses_fails_no_other_writer(commits):
    def refused():
        sql.write("INSERT INTO private_streams (id, audience) VALUES (%s, NULL)", [uuid4()])

    *good, bad = queue_up([*(as_function(0) for _ in range(WRITERS)), refused])

    assert isinstance(bad.exception(), IntegrityError)
    assert ([outcome.exception() for outcome in good], sum(commits)) == ([None] * WRITERS, WRITERS)


def test_a_commit_after_a_caught_error_is_not_taken_for_a_success(postgres_home):
    def append_and_swallow_an_error():
        with store.writing():
            append_all([as_data(0)])
            with suppress(DataError):
                sql.prepared("SELECT 1 / 0")

    with pytest.raises(InternalError):
        append_and_swallow_an_error()
    assert store.last_id() == 0


def test_a_transaction_that_was_ended_for_idling_counts_as_a_lost_connection(postgres_home):
    def freeze_while_writing(other):
        with store.writing():
            [(pid,)] = sql.fetch("SELECT pg_backend_pid()")
            sql.execute("SET LOCAL idle_in_transaction_session_timeout = 1", [])
            wait_until(lambda: not other.execute("SELECT 1 FROM pg_locks WHERE pid = %s", [pid]).fetchall())
            store.last_id()

    with (
        psycopg.connect(postgres_home.database_url, autocommit=True) as other,
        pytest.raises(OperationalError),
    ):
        freeze_while_writing(other)


def test_appends_made_together_share_their_statements(any_home):
    append_all([as_data(0)])
    with CaptureQueriesContext(connection) as captured:
        append_all([as_data(0) for _ in range(8)])

    statements = [query["sql"] for query in captured]
    assert len([each for each in statements if "FROM events" in each or "INTO events" in each]) == 2


def test_two_appends_to_one_stream_form_one_chain(any_home):
    first = as_data(0)

    append_all([first, as_data(0), first._replace(after=1)])

    assert [(event.id, event.sequence) for event in store.load(first.session_id)] == [(1, 1), (3, 2)]


def test_the_second_of_two_appends_after_one_event_is_refused(any_home):
    with pytest.raises(store.SequenceTaken):
        append_all([as_data(0)] * 2)

    assert store.last_id() == 0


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
