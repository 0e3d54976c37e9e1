"""`/health`, `/ready`, `/metrics` and the logs, as whoever runs Correx uses them."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from correx_site.logs import JsonLines, ReadableLines
from tests.correx_site.test_serve import opens
from tests.support import accounts, sessions
from tests.support.homes import Home
from tests.support.model import call, say
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.services import wait_until


def figures(client):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


def test_ready_tells_a_lost_redis_from_a_lost_key(home, redis):
    with Server(home, env={"REDIS_URL": redis.url}) as server:
        client = server.client()
        parts = dict.fromkeys(("database", "disk", "key", "runner", "redis"), "ok") | {"not_enforced": ANY}
        assert client.get("/ready").json() == {"status": "ready"} | parts

        redis.stop()
        reply = client.get("/ready")
        assert (reply.status_code, reply.json()) == (200, parts | {"status": "degraded", "redis": "failing"})

        (home.data_dir / "secret").unlink()
        reply = client.get("/ready")
        assert (reply.status_code, reply.json()["key"]) == (503, "failing")
        assert client.get("/health").status_code == 200


@pytest.mark.timeout(400)
def test_while_postgresql_is_away_calls_get_503_and_afterwards_they_work(tmp_path, django_db_blocker):
    postgres = Postgres()
    home = Home(tmp_path, postgres.url(postgres.create_database()))
    try:
        with django_db_blocker.unblock(), Server(home, "--no-worker") as server:
            client = server.client("operator", "operator")
            browser = server.client()
            browser.cookies["correx_session"] = "a" * 32
            assert client.get("/ready").json()["status"] == "degraded"

            postgres.stop()
            with ThreadPoolExecutor() as threads:
                asked = ((client, "/ready"), (client, "/sessions"), (browser, "/ui/"), (browser, "/admin/"))
                ready, listing, *pages = threads.map(lambda pair: pair[0].get(pair[1]), asked)
            assert (ready.status_code, ready.json()["database"]) == (503, "failing")
            assert (listing.status_code, listing.json()["code"]) == (503, "unavailable")
            assert [(page.status_code, "Try again" in page.text) for page in pages] == [(503, True)] * 2

            postgres.start()
            wait_until(lambda: client.get("/sessions").status_code == 200)
    finally:
        postgres.remove()


def test_metrics_count_what_the_log_holds_and_count_it_once(any_home, model):
    any_home.write("config.toml", model.config())
    sessions.save_workflow(any_home, '[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = ["write_file"]')
    model.script(call("write_file", path="a.txt", content="a"), say("Done"))
    client = accounts.api("auditor", "auditor")
    session = sessions.start()
    assert figures(client)["correx_sessions", "queued"] == 1

    session.run()
    waiting = figures(client)
    session.decide().run()
    done = figures(client)

    assert (waiting["correx_sessions", "waiting"], waiting["correx_pending_approvals",]) == (1, 1)
    assert waiting["correx_oldest_pending_approval_seconds",] > 0
    assert done["correx_oldest_pending_approval_seconds",] == done["correx_live_workers",] == 0
    assert ("correx_queue_depth",) in done
    latency = sum(reply.latency_ms for reply in session.payloads("inference.completed")) / 1000
    assert done["correx_model_call_seconds_sum", "completed", "local"] == pytest.approx(latency)
    assert done["correx_model_call_seconds_count", "completed", "local"] == 2
    assert done["correx_tool_call_seconds_count", "completed", "write_file"] == 1
    assert figures(client) == done


def test_a_users_sockets_are_limited_and_a_closed_one_frees_its_place(home):
    with Server(home, "--no-worker", env={"CORREX_SOCKETS_PER_USER": "1"}) as server:
        headers = {"Authorization": f"Bearer {server.token('operator', 'operator')}"}

        with connect(f"{server.ws_url}/stream", additional_headers=headers, proxy=None):
            assert not opens(server, headers)
        assert wait_until(lambda: opens(server, headers))


def record(message, **fields):
    return logging.makeLogRecord({"name": "correx", "levelname": "INFO", "msg": message, "fields": fields})


def test_a_log_line_is_one_line_with_secrets_masked(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-secret-value")
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_TOKEN"]')
    noisy = record("call", name="GET /\n\x1b[2J a-secret-value", level="forged")

    as_json, readable = JsonLines().format(noisy), ReadableLines().format(noisy)

    assert json.loads(as_json)["name"] == "GET /\n\x1b[2J [secret:DEPLOY_TOKEN]"
    assert json.loads(as_json)["level"] == "info"
    assert readable.endswith(r"call name=GET /\n\x1b[2J [secret:DEPLOY_TOKEN]")


def test_a_config_that_breaks_under_a_running_server_is_logged_and_serving_goes_on(server):
    client = server.client("operator", "operator")
    assert client.get("/providers").status_code == 200

    server.home.write("config.toml", "[broken")

    assert client.get("/providers").status_code == 200
    assert "last good version" in server.log
    assert "Traceback" not in server.log
