"""Several processes on PostgreSQL and Redis, with each of those failing in turn."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from django.db import connection
from django.test import override_settings

from correx_site.environment import channel_layer
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.payloads.inference import InferenceFailed
from sessions_app.live import deltas, layer, wakeups
from tests.sessions_app.streams.sockets import PATIENCE, ids, logged, note, opened
from tests.support.homes import Home
from tests.support.postgres import Postgres
from tests.support.redis import Redis
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import save_workflow


@pytest.fixture(scope="module")
def own_postgres():
    """Not the shared one, as it is restarted."""
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory, django_db_blocker, own_postgres, redis):
    home = Home(tmp_path_factory.mktemp("cluster"), own_postgres.url(own_postgres.create_database()))
    with (
        django_db_blocker.unblock(),
        Server(home, "--no-worker", env={"REDIS_URL": redis.url}) as running,
        home.in_use(),
        override_settings(REDIS_URL=redis.url, CHANNEL_LAYERS={"default": channel_layer(redis.url)}),
    ):
        yield running


@pytest.fixture(scope="module")
def token(server):
    return server.token("operator", "operator")


@pytest.fixture
def client(server, token, redis):
    with opened(server, f"/stream?lastEventId={store.last_id()}", token) as connected:
        connected.ask("ping")
        wait_until(redis.subscribers)
        yield connected


def stream_text(session_id, text):
    with deltas.writer(session_id, after=store.last_id()) as on_text:
        on_text(text)


def is_relayed(client, session_id):
    stream_text(session_id, "back")
    client.ask("ping")
    return any(frame.get("text") == "back" for frame in client.passed)


def test_a_late_commit_and_a_rollback_neither_lose_an_event_nor_stall_the_stream(client):
    start, has_written = store.last_id(), threading.Event()

    def write(text, *, is_late=False, rolls_back=False):
        with suppress(InterruptedError), store.writing():
            note(uuid4(), text=text)
            if is_late:
                has_written.set()
                # Across several polls, and with the other writer waiting.
                time.sleep(0.6)
            if rolls_back:
                raise InterruptedError
        connection.close()

    with ThreadPoolExecutor(2) as threads:
        for text, rolls_back in (("late", False), ("undone", True)):
            has_written.clear()
            first = threads.submit(write, text, is_late=True, rolls_back=rolls_back)
            assert has_written.wait(PATIENCE)
            threads.submit(write, "prompt").result()
            first.result()

    frames = client.through(store.last_id())
    assert [frame["payload"]["text"] for frame in frames] == ["late", "prompt", "prompt"]
    assert frames == logged(start)


def test_another_processs_delta_comes_after_the_event_that_it_follows(client):
    session_id = uuid4()
    for number in range(20):
        last = note(session_id)
        stream_text(session_id, str(number))

        event, delta = client.next(), client.next()
        assert (event["id"], delta["text"]) == (last, str(number))


def test_a_delta_that_is_overtaken_by_the_end_of_its_reply_is_dropped(client):
    session_id = uuid4()
    note(session_id)
    with deltas.writer(session_id, after=store.last_id()) as on_text:
        ended = InferenceFailed(purpose="turn", provider="local", reason="provider_error", message="")
        client.through(store.append(session_id, [ended], actor=SYSTEM, after=None)[0].id)
        on_text("late")
    stream_text(session_id, "of the next reply")

    assert client.next()["text"] == "of the next reply"


def test_a_commit_wakes_other_processes(server, client, redis):
    save_workflow(server.home, '[stages.only]\nkind = "set"')
    woken = queue.Queue()
    stop = wakeups.listen(lambda: woken.put(True))
    wait_until(lambda: redis.subscribers("wake-ups") == 2)

    client.ask("start_session", workflow_id="job")

    assert woken.get(timeout=PATIENCE)
    stop()


def test_events_arrive_while_redis_is_down_and_deltas_return_with_it(client, redis):
    session_id = uuid4()
    redis.stop()
    assert [finding.ok for finding in layer.check_redis()] == [False]
    stream_text(session_id, "lost")
    last = note(session_id)
    assert ids(client.through(last)) == [last]

    redis.start()

    wait_until(lambda: is_relayed(client, session_id))
    assert [finding.ok for finding in layer.check_redis()] == [True]


def test_a_socket_opens_while_redis_is_down_and_gets_deltas_once_it_is_back(server, token, redis):
    session_id = uuid4()
    redis.stop()
    with opened(server, f"/stream?lastEventId={store.last_id()}", token) as client:
        last = note(session_id)
        assert ids(client.through(last)) == [last]
        redis.start()

        wait_until(lambda: is_relayed(client, session_id))
    assert "Traceback" not in server.log


def test_a_socket_outlives_a_restart_of_the_database(server, client, own_postgres):
    before = note(uuid4())
    connection.close()
    own_postgres.stop()
    wait_until(lambda: "The log cannot be read" in server.log)
    assert client.ask("ping")["type"] == "pong"
    own_postgres.start()

    after = note(uuid4())

    assert ids(client.passed + client.through(after)) == [before, after]


def test_a_socket_stays_open_and_subscribed_through_30_idle_seconds(server, client):
    warnings = server.log.count("Redis cannot be used")
    with pytest.raises(TimeoutError):
        client.connection.recv(31)

    session_id = uuid4()
    last = note(session_id)
    stream_text(session_id, "still here")

    assert (client.next()["id"], client.next()["text"]) == (last, "still here")
    assert server.log.count("Redis cannot be used") == warnings
