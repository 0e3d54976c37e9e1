import hashlib
import json
from uuid import UUID, uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.sessions import Failure, SessionFailed
from sessions_app.hosted.advance import advance
from tests.support.accounts import JsonClient, api
from tests.support.model import call, fail, say

ROLES = ("operator", "approver", "auditor", "admin")
NOBODY = "11111111-1111-4111-8111-111111111111"
WORKFLOWS = {
    "echo": 'kind = "set"\nvalues = { said = "inputs.text" }',
    "gate": 'kind = "approval"\nmessage = "Go on?"',
    "stuck": 'kind = "set"\nvalues = {}\nnext = [{ when = "false", to = "only" }]',
    "agent": 'kind = "agent"\nprompt = "Go."\ntools = ["update_tasks"]',
}


def operator_in(home):
    for name, stage in WORKFLOWS.items():
        inputs = '[inputs.text]\ntype = "string"\ndefault = "hi"'
        home.write(
            f"workflows/{name}.toml", f'id = "{name}"\nstart = "only"\n{inputs}\n[stages.only]\n{stage}'
        )
    return api("operator", "operator")


@pytest.fixture
def operator(home):
    return operator_in(home)


def start(client, workflow_id, **inputs):
    response = client.post("/sessions", {"workflow_id": workflow_id, "inputs": inputs})
    assert response.status_code == 201, response.json()
    advance(UUID(response.json()["id"]))
    return response.json()["id"]


def every_page(client, url):
    while url:
        page = client.get(url).json()
        yield page["results"]
        url = page["next"]


def test_a_session_is_started_and_read_back_with_its_outputs(any_home):
    operator = operator_in(any_home)

    created = operator.post("/sessions", {"workflow_id": "echo", "inputs": {"text": "é\0<b>"}})
    advance(UUID(created.json()["id"]))
    session = operator.get(created["Location"]).json()

    assert (created.status_code, created.json()["status"]) == (201, "queued")
    assert (session["status"], session["failure"]) == ("completed", None)
    assert session["outputs"] == {"only": {"said": "é\0<b>"}}
    assert session["starter"]["name"] == "operator"
    assert {"id", "workflow_id", "stage", "workspace_path", "usage"} <= session.keys()
    assert operator.get("/failures?since=2020-01-01T00:00:00Z").json()["total"] == 0


@pytest.mark.parametrize("key", ["session_id", "sessionId"])
def test_a_clients_id_makes_starting_safe_to_retry(operator, key):
    body = {"workflow_id": "echo", key: str(uuid4())}

    replies = [operator.post("/sessions", sent) for sent in (body, body, body | {"workflow_id": "gate"})]

    assert [reply.status_code for reply in replies] == [201, 200, 409]
    assert [session["id"] for session in operator.get("/sessions").json()["results"]] == [body[key]]


def test_every_role_reads_and_only_an_operator_writes(operator):
    clients = {role: api(f"{role}-1", role) for role in ROLES} | {None: JsonClient()}
    for role, client in clients.items():
        waiting, failed = start(operator, "gate", text="x" * 2000), start(operator, "agent")
        [address] = operator.get(f"/sessions/{waiting}/events").json()["results"][0]["artifacts"]
        reads = [
            "/sessions",
            f"/sessions/{waiting}",
            f"/sessions/{waiting}/events",
            "/providers",
            "/failures",
        ]
        before = store.last_id()

        read = {client.get(url).status_code for url in [*reads, f"/artifacts/{address}"]}
        written = [
            client.post("/sessions", {"workflow_id": "echo"}).status_code,
            client.post(f"/sessions/{waiting}/messages", {"text": "Hurry."}).status_code,
            client.post(f"/sessions/{failed}/resume", "").status_code,
            client.delete(f"/sessions/{waiting}").status_code,
        ]

        assert read == {200 if role else 401}, role
        if role in ("operator", "admin"):
            assert written == [201, 200, 200, 200], role
        else:
            assert (written, store.last_id()) == ([403 if role else 401] * 4, before), role


def test_the_system_stream_and_what_it_stored_are_for_auditors(operator):
    session = operator.get(f"/sessions/{start(operator, 'echo')}").json()
    store.append(SYSTEM_STREAM, [MessageAnswered(text="s" * 2000)], actor=SYSTEM, after=None)
    urls = [f"/sessions/{SYSTEM_STREAM}/events", f"/artifacts/{hashlib.sha256(b's' * 2000).hexdigest()}"]

    statuses = {role: [api(f"{role}-1", role).get(url).status_code for url in urls] for role in ROLES}

    assert statuses == {role: [200, 200] if role in ("auditor", "admin") else [403, 403] for role in ROLES}
    assert b'id = "echo"' in operator.get(f"/artifacts/{session['workflow_hash']}").content


def test_an_artifact_is_a_download_that_no_browser_renders(operator):
    page = "<script>alert(1)</script>" * 100
    start(operator, "echo", text=page)

    response = operator.get(
        f"/artifacts/{hashlib.sha256(page.encode()).hexdigest()}", HTTP_ACCEPT="text/html"
    )

    assert response.content == page.encode()
    assert response["Content-Type"] == "application/octet-stream"
    assert response["Content-Disposition"].startswith("attachment")
    assert response["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in response["Content-Security-Policy"]


def test_sessions_are_filtered_and_paged_newest_first_while_more_start(operator):
    done = [start(operator, "echo") for _ in range(5)]
    waiting = start(operator, "gate")
    pages = every_page(operator, "/sessions?workflow_id=echo&limit=2")

    first = next(pages)
    start(operator, "echo")

    assert [session["id"] for page in (first, *pages) for session in page] == done[::-1]
    assert [session["id"] for session in operator.get("/sessions?status=waiting").json()["results"]] == [
        waiting
    ]


def test_events_are_paged_by_their_ids(operator):
    session_id = start(operator, "gate")
    start(operator, "echo")
    operator.delete(f"/sessions/{session_id}")
    logged = [event.as_json() for event in store.load(UUID(session_id))]

    pages = list(every_page(operator, f"/sessions/{session_id}/events?limit=2"))
    rest = operator.get(f"/sessions/{session_id}/events?after={logged[1]['id']}").json()

    assert [event for page in pages for event in page] == logged
    assert all(pages)
    assert rest == {"results": logged[2:], "next": None}


def test_lists_take_as_many_queries_for_many_as_for_one(operator):
    def queries(session_id):
        counts = []
        for url in ("/sessions", "/failures", f"/sessions/{session_id}", f"/sessions/{session_id}/events"):
            with CaptureQueriesContext(connection) as captured:
                assert operator.get(url).status_code == 200
            counts.append(len(captured))
        return counts

    session_id = start(operator, "stuck", text="x" * 2000)
    few = queries(session_id)
    for number in range(8):
        start(operator, "stuck")
        store.append(UUID(session_id), [MessageAnswered(text=f"{number}" * 2000)], actor=SYSTEM, after=None)

    assert queries(session_id) == few


def test_cancelling_keeps_the_record_and_is_refused_once_a_session_has_ended(operator):
    waiting, completed, failed = (start(operator, name) for name in ("gate", "echo", "stuck"))

    replies = [operator.delete(f"/sessions/{each}") for each in (waiting, waiting, completed, failed)]

    assert [reply.status_code for reply in replies] == [200, 200, 409, 409]
    assert replies[0].json() == operator.get(f"/sessions/{waiting}").json()
    assert replies[0].json()["status"] == "cancelled"


def test_a_message_or_a_resume_leaves_a_request_pending(operator):
    session_id = start(operator, "gate")

    message = operator.post(f"/sessions/{session_id}/messages", {"text": "yes, approve it"})
    resumed = operator.post(f"/sessions/{session_id}/resume", "")
    advance(UUID(session_id))

    assert (message.status_code, message.json()["route"], resumed.status_code) == (200, "steer", 409)
    assert operator.get(f"/sessions/{session_id}").json()["waiting_for"] == "approval"


def test_a_failed_session_shows_its_attribution_and_can_be_resumed(operator, home, model):
    home.write("config.toml", model.config(prices={"input": 1000, "output": 1000}))
    model.script(fail(401), call("update_tasks", tasks=[{"title": "Greet"}]), say("Hello."))
    session_id = start(operator, "agent")
    failure = operator.get(f"/sessions/{session_id}").json()["failure"]

    operator.post(f"/sessions/{session_id}/resume", "")
    advance(UUID(session_id))

    session = operator.get(f"/sessions/{session_id}").json()
    assert (failure["reason"], failure["attribution"]) == ("provider_unauthorized", "provider")
    assert (session["status"], session["failure"]) == ("completed", None)
    assert session["tasks"] == [{"title": "Greet", "status": "pending"}]
    assert (session["usage"]["total_tokens"], session["usage"]["cost"]) == (30, pytest.approx(0.03))
    assert operator.get("/failures").json()["total"] == 0


def test_failures_are_counted_by_layer_and_workflow_even_if_stored_with_no_layer(operator):
    for name in ("stuck", "stuck", "agent", "echo"):
        start(operator, name)
    old = SessionFailed(failure=Failure(reason="max_visits"))
    store.append(UUID(start(operator, "gate")), [old], actor=SYSTEM, after=None)

    counted = operator.get("/failures").json()

    assert counted["total"] == 4
    assert [(layer["attribution"], layer["count"], layer["workflows"]) for layer in counted["results"]] == [
        ("workflow", 3, {"stuck": 2, "gate": 1}),
        ("operator", 1, {"agent": 1}),
    ]
    assert operator.get("/failures?workflow_id=stuck").json()["results"][0]["reasons"] == {"no_transition": 2}
    assert operator.get("/failures?since=2999-01-01T00:00:00Z").json()["total"] == 0


def test_providers_are_listed_with_their_health_and_without_their_keys(operator, home, model, monkeypatch):
    assert operator.get("/providers").json() == {"results": [], "next": None}
    monkeypatch.setenv("TEST_KEY", "configured-key")
    home.write("config.toml", model.config(api_key_env="TEST_KEY"))

    response = operator.get("/providers")

    assert [(each["name"], each["healthy"]) for each in response.json()["results"]] == [("local", True)]
    assert b"configured-key" not in response.content


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(operator):
    session = f"/sessions/{start(operator, 'gate')}"
    before = store.last_id()
    cases = [
        ("POST /sessions", "{", 400, "JSON"),
        ("POST /sessions", [], 400, "object"),
        ("POST /sessions", {}, 400, "workflow_id"),
        ("POST /sessions", {"workflow_id": "ecko"}, 400, "echo"),
        ("POST /sessions", {"workflow_id": "../\0"}, 400, "workflow"),
        ("POST /sessions", {"workflow_id": "echo", "input": {}}, 400, "input"),
        ("POST /sessions", {"workflow_id": "echo", "inputs": {"text": 1}}, 400, "text"),
        ("POST /sessions", {"workflow_id": "echo", "inputs": {"text": "\ud800"}}, 400, "surrogate"),
        ("POST /sessions", {"workflow_id": "echo", "inputs": {"text": "x" * 20_000_000}}, 413, "bytes"),
        ("POST /sessions", {"workflow_id": "echo", "workspace": "/etc"}, 400, "workspace"),
        ("POST /sessions", {"workflow_id": "echo", "session_id": "1"}, 400, "session_id"),
        ("POST /sessions", {"workflow_id": "echo", "session_id": str(SYSTEM_STREAM)}, 400, "nil"),
        ("PUT /sessions", {}, 405, "POST"),
        (f"POST {session}/messages", {"text": " "}, 400, "text"),
        (f"POST {session}/messages", {"text": "x" * 20_001}, 400, "text"),
        (f"POST /sessions/{NOBODY}/messages", {"text": "Hi"}, 404, NOBODY),
        (f"POST /sessions/{NOBODY}/resume", "", 404, NOBODY),
        (f"POST {session}/resume", {"stage": "first"}, 400, "stage"),
        (f"DELETE /sessions/{NOBODY}", "", 404, NOBODY),
        (f"GET /sessions/{NOBODY}", "", 404, NOBODY),
        (f"GET /sessions/{NOBODY}/events", "", 404, NOBODY),
        (f"GET /sessions/{SYSTEM_STREAM}", "", 404, "session"),
        ("GET /sessions/1", "", 404, ""),
        ("GET /sessions?status=done", "", 400, "status"),
        ("GET /sessions?workflow_id=%00", "", 400, "NUL"),
        ("GET /sessions?cursor=x", "", 400, "cursor"),
        ("GET /sessions?limit=0", "", 400, "limit"),
        (f"GET {session}/events?after=-1", "", 400, "after"),
        (f"GET {session}/events?after={2**63}", "", 400, "after"),
        (f"GET {session}/events?limit=501", "", 400, "limit"),
        ("GET /failures?since=yesterday", "", 400, "since"),
        ("GET /failures?since=0001-01-01T00:00:00%2B10:00", "", 400, "since"),
        (f"GET /artifacts/{'0' * 64}", "", 404, "artifact"),
        ("GET /artifacts/abc", "", 404, "SHA-256"),
    ]

    for request, body, status, said in cases:
        text = body if isinstance(body, str) else json.dumps(body)
        response = operator.generic(*request.split(), text, "application/json")

        assert (response.status_code, response.json().keys()) == (status, {"code", "message"}), request
        assert said in response.json()["message"], request
    assert store.last_id() == before
