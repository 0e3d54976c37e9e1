"""What holds on every route, whoever wrote it."""

import re
from uuid import uuid4

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from correx_site.openapi.routes import addresses, api_routes
from events_app import store
from tests.support import accounts

OPEN = {"/health", "/ready", "/ui/sign-in", "/ui/sign-out", "/", "/ui", "/admin"}
DOWNLOADS = {"/correx_agent.py", "/correx_connect.py"}
# It takes no cookie or token of ours, only its own signature.
WEBHOOK = "/triggers/{workflow_id}/{name}"
OPEN |= {
    *DOWNLOADS,
    WEBHOOK,
    *(each.path for each in addresses() if each.path.startswith("/ui/sign-in/")),
}
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def example_of(address):
    def value(placeholder):
        pattern = address.parameters[placeholder[1]]
        return next(
            text for text in (str(uuid4()), "1", "a" * 64, "correx_site") if re.fullmatch(pattern, text)
        )

    return re.sub(r"\{(\w+)}", value, address.path)


def test_every_route_refuses_the_signed_out(home):
    closed = [address for address in addresses() if address.path not in OPEN]
    assert {"/sessions", "/metrics", "/ui/inbox", "/admin/"} <= {address.path for address in closed}
    client = Client()

    for address in closed:
        for method in METHODS:
            reply = client.generic(method, example_of(address))
            if address.path.startswith(("/ui/", "/admin/")):
                assert reply.get("Location", "").startswith(("/ui/sign-in", "/admin/")), (
                    method,
                    address.path,
                )
            else:
                assert reply.status_code == 401, (method, address.path)
                assert reply.json()["code"] == "unauthenticated"
    assert store.last_id() == 0


def test_the_cookie_writes_nothing_without_the_csrf_token(home):
    browser = accounts.signed_in("admin", "admin", enforce_csrf_checks=True)
    writes = [route for route in api_routes() if route.method != "get" and route.address.path != WEBHOOK]
    assert writes

    for route in writes:
        reply = browser.generic(route.method.upper(), example_of(route.address), "{}")
        assert (reply.status_code, "CSRF" in reply.json()["message"]) == (403, True), route.address.path

    browser.get("/docs")
    with_token = {"X-CSRFToken": browser.cookies["csrftoken"].value}
    assert browser.post("/sessions", {}, "application/json", headers=with_token).status_code == 400


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/nothing", 404, "not_found"),
        ("POST", "/sessions/", 404, "not_found"),
        ("GET", "/sessions/not-a-uuid", 404, "not_found"),
        ("GET", "/workflows/a%00b", 404, "not_found"),
        ("PUT", "/sessions", 405, "method_not_allowed"),
        ("GET", "/sessions?limit=0", 400, "bad_input"),
        ("GET", "/sessions?limit=1&limit=2", 400, "bad_input"),
        ("GET", "/sessions?workflow_id=%00", 400, "bad_input"),
        ("GET", "/sessions?cursor=nonsense", 400, "bad_input"),
        ("GET", "/sessions?cursor=cD1hYmM=", 400, "bad_input"),
        pytest.param("GET", "/sessions?" + "a=1&" * 2000, 400, "bad_input", id="many-parameters"),
    ],
)
def test_a_wrong_request_gets_a_json_error(home, method, path, status, code):
    reply = accounts.api("operator", "operator").generic(method, path)

    assert (reply.status_code, reply.json()["code"]) == (status, code)


def test_an_uploaded_form_is_told_to_send_json(home):
    upload = encode_multipart(BOUNDARY, {"body": SimpleUploadedFile("body.json", b"{}")})

    reply = accounts.api("operator", "operator").generic("POST", "/sessions", upload, MULTIPART_CONTENT)

    assert (reply.status_code, reply.json()["message"]) == (400, "Send JSON, not a multipart form.")


def test_pages_and_errors_all_carry_the_strict_policy(home):
    browser = accounts.signed_in("admin", "admin")

    for path in ("/ui/sign-in", "/ui/nothing", "/admin/", "/docs", "/health"):
        policy = browser.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("role", "outcome", "status"), [("auditor", "ok", 200), ("operator", "forbidden", 403)]
)
def test_each_admin_page_writes_one_audit_line_refused_or_not(home, caplog, role, outcome, status):
    browser = accounts.signed_in("visitor", role)
    paths = ["/admin/", "/admin/correx_site/token/", "/admin/events_app/storedevent/?q=tool"]
    caplog.set_level("INFO", "correx.audit")

    for path in paths:
        browser.get(path)

    lines = [record.fields for record in caplog.records if record.name == "correx.audit"]
    assert [(line["name"], line["actor"], line["outcome"], line["status"]) for line in lines] == [
        (f"GET {path}", "visitor", outcome, status) for path in paths
    ]


def test_one_users_rate_limit_does_not_touch_another(home, settings):
    settings.CORREX_REQUESTS_PER_MINUTE = 3
    busy, quiet = accounts.api(f"busy-{uuid4()}", "operator"), accounts.api(f"quiet-{uuid4()}", "operator")

    replies = [busy.get("/sessions") for _ in range(4)]

    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert (replies[-1].json()["code"], replies[-1].headers["Retry-After"]) == ("rate_limited", "1")
    assert quiet.get("/sessions").status_code == 200


def test_a_full_database_refuses_the_write_and_keeps_what_was_acknowledged(home):
    client = accounts.api("operator", "operator")
    kept = client.post("/approvals", {"message": "Before"}).json()
    events, large = store.last_id(), {"message": "After", "tool": "deploy", "arguments": {"a": "x" * 50_000}}
    with connection.cursor() as cursor:
        # SQLite then fails as it does on a full disk.
        cursor.execute("PRAGMA max_page_count = 1")

    reply = client.post("/approvals", large)

    assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")
    assert store.last_id() == events
    connection.close()
    assert client.get(f"/approvals/{kept['id']}").json()["status"] == "pending"
    assert client.post("/approvals", large).status_code == 201
