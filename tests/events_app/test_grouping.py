import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import connection

from events_app import dispatcher, store
from events_app.actors import SYSTEM
from events_app.payloads.sessions import SessionCompleted
from events_app.store import grouping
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
