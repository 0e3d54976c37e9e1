"""A process remembers the heads that it wrote. Nothing that happens behind its back may break a chain."""

from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals_app.brake.state import Paused
from events_app import store
from events_app.audit.verify_database import verify
from events_app.common.actors import SYSTEM
from events_app.encoding import encode
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.tools import ToolStarted
from events_app.store.appending import append_all
from tests.events_app.store.test_store import say, texts
from tests.support.homes import tampering
from tests.support.server import run_correx

pytestmark = pytest.mark.usefixtures("any_home")


@pytest.fixture
def stream():
    """One whose head is remembered."""
    stream = uuid4()
    say(stream, "a")
    say(stream, "b")
    return stream


def test_a_process_that_writes_alone_reads_no_head_again(stream):
    with CaptureQueriesContext(connection) as captured:
        say(stream, "c", after=2)

    assert [query["sql"] for query in captured if "ORDER BY sequence" in query["sql"]] == []
    assert texts(store.load(stream)) == ["a", "b", "c"]


def test_what_another_process_appended_is_noticed(any_home, stream):
    say(SYSTEM_STREAM, "ours")
    run_correx(any_home, "pause", "--reason", "Theirs")

    with pytest.raises(store.SequenceTaken):
        say(SYSTEM_STREAM, "blind", after=1)
    say(stream, "c", after=2)

    assert verify().passed


def test_a_head_that_was_rolled_back_is_forgotten(stream):
    def append_and_fail():
        with store.writing():
            say(stream, "lost")
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        append_and_fail()
    say(stream, "c", after=2)

    assert texts(store.load(stream)) == ["a", "b", "c"]


def test_a_log_that_lost_its_end_gets_no_gap(stream):
    with tampering() as cursor:
        cursor.execute("DELETE FROM events WHERE id = 2")

    with pytest.raises(store.SequenceTaken):
        say(stream, "c", after=2)
    say(stream, "c")

    assert texts(store.load(stream)) == ["a", "c"]


def test_more_streams_than_one_query_reads_all_get_their_heads():
    streams, said = [uuid4() for _ in range(70)], [encode(MessageAnswered(text="a"))]
    for after in (0, 1, 2):
        append_all([store.Append(each, said, SYSTEM, after) for each in streams])

    assert {len(store.load(each)) for each in streams} == {3}


def test_a_pause_by_another_process_stops_the_very_next_intent(any_home, stream):
    intent = [
        ToolStarted(
            call_id="1",
            tool="shell",
            arguments={},
            tier="T2",
            digest="",
            allowed_by="rule",
            idempotent=False,
            attempt=1,
            capabilities=(),
            intent={},
        )
    ]
    for _ in range(2):
        store.append(stream, intent, actor=SYSTEM, after=None)

    run_correx(any_home, "pause", "--reason", "An incident")

    with pytest.raises(Paused):
        store.append(stream, intent, actor=SYSTEM, after=None)
