import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from django.db import connection

from events_app import store
from events_app.common.actors import local_principal
from sessions_app.streams import frames, snapshot
from tests.sessions_app.streams.sockets import logged, note, opened
from tests.support.server import Server
from tests.support.sessions import save_workflow, start

TWO_QUESTIONS = """
    [stages.first]
    kind = "approval"
    message = "One?"
    next = "second"

    [stages.second]
    kind = "approval"
    message = "Two?"
"""


def fold(stages, pending, events):
    """What a client keeps: each active session's stage, and the pending requests."""
    stages, pending = dict(stages), set(pending)
    for event in events:
        session, kind, payload = event["session_id"], event["type"], event["payload"]
        if kind == "session.started":
            assert session not in stages
            stages[session] = None
        elif kind == "stage.started":
            assert stages[session] != payload["stage"]
            stages[session] = payload["stage"]
        elif kind in ("session.completed", "session.failed", "session.cancelled"):
            del stages[session]
        elif kind == "approval.requested":
            assert payload["approval_id"] not in pending
            pending.add(payload["approval_id"])
        elif kind == "approval.resolved":
            pending.remove(payload["approval_id"])
    return stages, pending


def held_by(taken):
    return {item["id"]: item["stage"] for item in taken["sessions"]}, {
        item["id"] for item in taken["approvals"]
    }


def act_at_random(seed, enough):
    chance, sessions = random.Random(seed), []
    while not enough.is_set():
        sessions = [session for session in sessions if session.requests()]
        action = chance.choice(["start", "start", "approve", "approve", "reject", "cancel"])
        if len(sessions) < 2 or (action == "start" and len(sessions) < 6):
            sessions.append(start().run())
        elif action == "cancel":
            chance.choice(sessions).cancel()
        else:
            chance.choice(sessions).decide("reject" if action == "reject" else "approve").run()
    connection.close()


def test_a_snapshot_plus_the_events_after_it_equals_a_replay_from_the_start(any_home):
    """Sockets are opened while a seeded history is being written, so snapshots race with commits."""
    save_workflow(any_home, TWO_QUESTIONS)
    with Server(any_home, "--no-worker") as server, ThreadPoolExecutor(1) as thread:
        token, seen, enough = server.token("reader", "approver"), [], threading.Event()
        writing = thread.submit(act_at_random, 6, enough)
        try:
            while len({frozenset(held_by(taken)[1]) for taken, _, _ in seen}) < 12 and not writing.done():
                with opened(server, "/stream", token) as client:
                    taken = client.next()
                    last = note(uuid4())
                    seen.append((taken, client.through(last), last))
        finally:
            enough.set()
        writing.result()

    log = logged()
    for taken, following, last in seen:
        assert following == [event for event in log if taken["last_event_id"] < event["id"] <= last]
        assert fold(*held_by(taken), following) == fold(
            {}, (), [event for event in log if event["id"] <= last]
        )
        for session in taken["sessions"]:
            own = [e for e in log if e["session_id"] == session["id"] and e["id"] <= taken["last_event_id"]]
            assert session["recent_events"] == own[-snapshot.RECENT_EVENTS :]


def test_a_snapshot_has_providers_and_workflows_and_stays_small(home, model):
    home.write("config.toml", model.config())
    save_workflow(home, TWO_QUESTIONS)
    session = start().run()
    last = note(session.id, 30, "x" * 100_000)

    content = frames.reply("snapshot", **snapshot.take(local_principal())).content

    taken = json.loads(content)
    assert [(provider["name"], provider["healthy"]) for provider in taken["providers"]] == [("local", True)]
    assert [workflow["id"] for workflow in taken["workflows"]] == ["job"]
    assert [event["id"] for event in taken["sessions"][0]["recent_events"]] == [last - 2, last - 1, last]
    assert (taken["last_event_id"], taken["truncated"]) == (store.last_id(), False)
    assert len(content) < 500_000
