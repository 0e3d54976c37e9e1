"""The store's contract, on both databases."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from uuid import uuid4

import pytest
from django.db import DatabaseError, connection, transaction

from events_app import encoding, store
from events_app.common.actors import SYSTEM, Actor
from events_app.models import Artifact, StoredEvent
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.tools import ToolCompleted
from events_app.store import listeners
from tests.support.homes import tampering

pytestmark = pytest.mark.usefixtures("any_home")


def say(stream, *texts, after=None, actor=SYSTEM, **more):
    return store.append(
        stream, [MessageAnswered(text=text) for text in texts], actor=actor, after=after, **more
    )


def texts(events):
    return [event.payload.text for event in events]


def test_events_are_numbered_in_their_stream_and_in_the_log_and_read_back_as_written():
    one, other = uuid4(), uuid4()
    actor = Actor(kind="user", id="7", name="opérateur")
    written = say(one, "a", "b", after=0, actor=actor) + say(other, "c", correlation_id=one)
    written += say(one, "d", after=2, caused_by=3)

    assert [(event.id, event.sequence) for event in written] == [(1, 1), (2, 2), (3, 1), (4, 3)]
    assert [event.row.causation_id for event in written] == [None, 1, None, 3]
    assert {event.row.correlation_id for event in written} == {one}
    assert [event.as_json() for event in store.read()] == [event.as_json() for event in written]
    assert store.load(one)[0].actor == actor
    assert texts(store.load(one, after=1)) == ["b", "d"]
    assert texts(store.load(one, until=2)) == ["a", "b"]
    assert texts(store.read(after=1, limit=2)) == ["b", "c"]
    assert texts(store.read(after=2, session_id=one)) == texts(store.read(after=3, session_id=one)) == ["d"]
    assert store.load_event(4).payload.text == "d"


def test_an_append_that_missed_an_event_is_refused():
    stream = uuid4()
    say(stream, "first")

    with pytest.raises(store.SequenceTaken):
        say(stream, "blind", after=0)

    assert texts(store.load(stream)) == ["first"]


def test_a_transaction_over_several_streams_is_all_or_nothing_and_is_announced_only_when_committed():
    heard = []
    unsubscribe = listeners.subscribe(lambda events: heard.append(texts(events)))

    def write_both(after):
        with store.writing():
            say(uuid4(), "x" * 5000)
            say(uuid4(), "y", after=after)

    with pytest.raises(store.SequenceTaken):
        write_both(after=9)
    assert (store.last_id(), Artifact.objects.count(), heard) == (0, 0, [])

    write_both(after=0)
    unsubscribe()
    assert heard == [["x" * 5000, "y"]]
    assert store.last_id() == 2


def test_a_reader_following_the_cursor_misses_nothing_from_concurrent_writers():
    shared, done, seen = uuid4(), threading.Event(), []

    def write(number):
        for step in range(40):
            # In a transaction of its own a writer skips this process's queue, as another process would.
            with transaction.atomic() if number % 2 else nullcontext():
                say(shared if step % 2 else uuid4(), f"{number}.{step}")
        connection.close()

    def follow():
        while not done.is_set() or len(seen) < store.last_id():
            seen.extend(event.id for event in store.read(after=seen[-1] if seen else 0))
        connection.close()

    with ThreadPoolExecutor(9) as pool:
        follower = pool.submit(follow)
        try:
            list(pool.map(write, range(8)))
        finally:
            done.set()
        follower.result()

    assert seen == list(range(1, 321))
    assert len(store.load(shared)) == 160


def test_large_content_is_stored_once_and_read_back_whole():
    stream, large = uuid4(), "é\0" * 2000
    say(stream, large, large)

    assert Artifact.objects.count() == 1
    assert all(len(row.payload) < 200 for row in StoredEvent.objects.all())
    assert texts(store.load(stream)) == [large, large]
    assert store.read_artifact(encoding.address_of(large)) == large.encode()


def test_text_that_looks_like_a_reference_stays_text():
    stream = uuid4()
    lookalike = f"artifact:text:{encoding.address_of('x' * 2000)}"
    say(stream, "x" * 2000, lookalike)

    assert store.load(stream)[1].payload.text == lookalike


def test_nul_survives_and_surrogates_and_nan_are_visibly_replaced():
    stream = uuid4()
    result = {"nul": "a\0b", "half": "a\ud800", "\udc00": [float("nan"), float("-inf")]}
    [written] = store.append(
        stream, [ToolCompleted(call_id="c", tool="t", result=result)], actor=SYSTEM, after=0
    )

    assert written.payload == store.load(stream)[0].payload
    assert written.payload.result == {"nul": "a\0b", "half": "a\ufffd", "\ufffd": ["nan", "-inf"]}


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE events SET type = 'x'",
        "DELETE FROM events",
        "UPDATE artifacts SET size = 0",
        "DELETE FROM artifacts",
    ],
)
def test_the_database_refuses_to_change_history(change):
    say(uuid4(), "x" * 2000)

    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(change)


@pytest.mark.parametrize(
    "overwrite",
    [
        "REPLACE INTO events SELECT * FROM events",
        "REPLACE INTO artifacts SELECT sha256, size, event_id, x'00' FROM artifacts",
    ],
)
def test_no_row_can_be_replaced_either(overwrite):
    say(uuid4(), "x" * 2000)
    refusal = "append-only" if connection.vendor == "sqlite" else "syntax error"

    with pytest.raises(DatabaseError, match=refusal), connection.cursor() as cursor:
        cursor.execute(overwrite)


@pytest.mark.parametrize(
    "change",
    [
        """UPDATE events SET payload = '{"text":"forged"}' WHERE id = 2""",
        "UPDATE events SET actor_name = 'someone else' WHERE id = 2",
        "UPDATE events SET seal = hash WHERE id = 2",
        "DELETE FROM events WHERE id = 2",
        "UPDATE artifacts SET content = 'forged'",
    ],
)
def test_loading_names_the_place_where_history_was_changed(change):
    stream = uuid4()
    say(stream, "a", "b" * 2000, "c")
    with tampering() as cursor:
        cursor.execute(change)

    with pytest.raises(store.TamperedLog) as refusal:
        store.load(stream)

    assert (refusal.value.session_id, refusal.value.sequence) == (stream, 2)
    assert store.read()[0].payload.text == "a"
