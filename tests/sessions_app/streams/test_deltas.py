"""Model text as it is written."""

import threading
from contextlib import ExitStack, suppress
from itertools import accumulate
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from events_app.common.masking import mask
from sessions_app.live import deltas
from tests.sessions_app.streams.sockets import opened
from tests.support.model import say
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

SECRET = "sk-live-0123456789"
AGENT = '[stages.talk]\nkind = "agent"\nprompt = "Hello"'


@pytest.fixture
def heard(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", SECRET)
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_KEY"]')
    texts = []
    stop = deltas.subscribe(lambda batch: texts.extend(delta.text for delta in batch))
    yield texts
    stop()


def test_text_is_held_back_only_while_it_could_be_a_secret(heard):
    with deltas.writer(uuid4()) as on_text:
        for chunk in ("a task", "-list \ud800 sk-li", "ve-0123456789 sk"):
            on_text(chunk)
            deltas.flush()
    deltas.settle()

    assert heard == ["a ta", "sk-list \N{REPLACEMENT CHARACTER} ", "[secret:DEPLOY_KEY] ", "sk"]


def test_a_reply_that_is_cut_short_does_not_give_up_most_of_a_secret(heard):
    with suppress(ConnectionError), deltas.writer(uuid4()) as on_text:
        on_text(f"key: {SECRET[:-1]}")
        raise ConnectionError
    deltas.settle()

    assert heard == ["key: "]


def test_a_failing_listener_does_not_fail_the_model_call(heard):
    stop = deltas.subscribe(lambda batch: 1 / 0)
    with deltas.writer(uuid4()) as on_text:
        on_text("one")
        deltas.flush()
        on_text("two")
    deltas.settle()
    stop()

    assert heard == ["one", "two"]


def test_the_chunks_of_many_replies_travel_in_a_few_batches(home):
    batches, sessions = [], [uuid4() for _ in range(300)]
    stop = deltas.subscribe(batches.append)
    with ExitStack() as replies:
        writers = [replies.enter_context(deltas.writer(session_id)) for session_id in sessions]
        for on_text in writers * 40:
            on_text("word ")
        wait_until(lambda: sum(len(delta.text) for batch in batches for delta in batch) == 300 * 200)
    stop()

    assert len(batches) < 40
    for session_id in sessions[::50]:
        own = [delta for batch in batches for delta in batch if delta.session_id == session_id]
        assert [delta.offset for delta in own] == [0, *accumulate(len(delta.text) for delta in own[:-1])]


def test_a_listener_who_comes_in_the_middle_of_a_secret_is_not_given_the_rest_of_it(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", SECRET)
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_KEY"]')
    heard = []
    with deltas.writer(uuid4()) as on_text:
        on_text(f"key: {SECRET[:3]}")
        deltas.flush()
        stop = deltas.subscribe(heard.extend)
        on_text(f"{SECRET[3:]}.")
    deltas.settle()
    stop()

    assert [(delta.text, delta.offset) for delta in heard] == [("key: [secret:DEPLOY_KEY].", 0)]


@settings(
    max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(st.text("ab", min_size=2, max_size=5), min_size=1, max_size=3),
    st.lists(st.text("abc", max_size=6)),
)
def test_however_text_is_split_it_is_masked_as_if_whole(values, chunks):
    """The secrets overlap and contain each other."""
    secrets, held, sent = {f"K{at}": value for at, value in enumerate(values)}, "", ""
    for chunk in chunks:
        held += chunk
        cut = deltas.safe_length(held, secrets)
        sent, held = sent + mask(held[:cut], secrets), held[cut:]

    assert sent + mask(held, secrets) == mask("".join(chunks), secrets)


def test_deltas_arrive_inside_their_reply_and_never_hold_a_secret(home, model):
    """The secret comes one character a chunk."""
    watching = threading.Event()
    home.write("config.toml", f'[secrets]\nenv = ["DEPLOY_KEY"]\n{model.config()}')
    save_workflow(home, AGENT)
    model.script(say("The key ", "is ", *SECRET, ", é.").but(after=watching))
    with Server(home, env={"DEPLOY_KEY": SECRET}) as server:
        token, session = server.token("reader", "approver"), start()
        with (
            opened(server, f"/sessions/{session.id}/stream", token) as own,
            opened(server, "/stream?lastEventId=0", token) as everything,
            opened(server, f"/sessions/{session.id}/stream?deltas=false", token) as quiet,
        ):
            for client in (own, everything, quiet):
                client.until_type("inference.started")
            watching.set()
            streams = [client.until_type("session.completed") for client in (own, everything, quiet)]

    for frames in streams[:2]:
        text, kinds = "", [frame["type"] for frame in frames]
        for delta in (frame for frame in frames if frame["type"] == "delta"):
            assert delta == {
                "type": "delta",
                "session_id": str(session.id),
                "text": delta["text"],
                "offset": len(text),
            }
            text += delta["text"]
        assert text == "The key is [secret:DEPLOY_KEY], é."
        assert "delta" not in kinds[kinds.index("inference.completed") :]
        assert SECRET not in str(frames)
    assert [frame for frame in streams[0] if frame["type"] != "delta"] == streams[2]
