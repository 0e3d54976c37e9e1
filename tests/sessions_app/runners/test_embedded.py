import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2

from sessions_app import pauses
from sessions_app.runners import job
from tests.sessions_app.runners.effects import NO_SANDBOX, POLICY, effects, stage
from tests.support.accounts import signed_in
from tests.support.server import Server, run_correx
from tests.support.services import wait_until
from tests.support.sessions import Hosted, save_workflow, start


def test_sessions_approvals_the_admin_and_commands_at_once_meet_no_lock_error(home):
    home.write("config.toml", NO_SANDBOX)
    home.write("policy.toml", POLICY)
    save_workflow(home, stage("first", next="second") + stage("second", asks=True))
    cookies = {name: morsel.value for name, morsel in signed_in("auditor", "auditor").cookies.items()}

    with Server(home) as server, ThreadPoolExecutor(24) as pool:
        client = server.client("operator", "operator", "approver")

        def drive(_):
            session_id = client.post("/sessions", json={"workflow_id": "job"}).raise_for_status().json()["id"]
            [request] = wait_until(
                lambda: (
                    client.get("/approvals", params={"session_id": session_id})
                    .raise_for_status()
                    .json()["results"]
                ),
                timeout=120,
            )
            decision = {"decision": "approve", "digest": request["digest"]}
            client.post(f"/approvals/{request['id']}/decision", json=decision).raise_for_status()
            return session_id

        def browse():
            with httpx2.Client(base_url=server.url, cookies=cookies, trust_env=False, timeout=90) as browser:
                pages = ("/admin/events_app/storedevent/", "/admin/sessions_app/session/") * 5
                return {browser.get(page).status_code for page in pages}

        commands = [
            pool.submit(run_correx, home, *arguments)
            for arguments in (("token", "create", "operator"), ("verify",))
        ]
        browsing = pool.submit(browse)
        sessions = [Hosted(session_id) for session_id in pool.map(drive, range(20))]

        assert all(effects(session.wait_for("completed")) == ["first", "second"] for session in sessions)
        assert browsing.result() == {200}
        assert [command.result().returncode for command in commands] == [0, 0]
        assert "locked" not in server.log


def test_a_second_server_advances_nothing_until_the_first_is_gone(home):
    home.write("config.toml", NO_SANDBOX)
    home.write("policy.toml", POLICY)
    save_workflow(home, stage("only", then="sleep 0.6"))

    with Server(home) as first:
        start().wait_for("completed")
        with Server(home) as second:
            client = second.client("operator", "operator")
            ids = [client.post("/sessions", json={"workflow_id": "job"}).json()["id"] for _ in range(5)]
            sessions = [Hosted(session_id).wait_for("completed") for session_id in ids]
            first.kill()
            sessions.append(start().wait_for("completed"))

    assert [effects(session) for session in sessions] == [["only"]] * 6


def test_no_error_in_a_session_ends_the_thread_that_runs_it(home):
    def cancelled():
        raise asyncio.CancelledError

    save_workflow(home, '[stages.only]\nkind = "set"')

    assert pauses.finish(job.run(start().id, should_stop=cancelled)) == job.PAUSE_AFTER_REFUSAL


def test_a_second_signal_does_not_wait_for_the_step(home):
    home.write("config.toml", NO_SANDBOX)
    home.write("policy.toml", POLICY)
    save_workflow(home, stage("slow", then="cat gate"))
    session = start()
    os.mkfifo(session.workspace / "gate")

    with Server(home) as server:
        wait_until(lambda: effects(session))
        # Held open, so that closing it ends the command however the server went.
        with (session.workspace / "gate").open("w"):
            server.process.send_signal(signal.SIGINT)
            wait_until(lambda: "Finishing the steps under way" in server.log)

            assert server.stop(signal.SIGINT) == -signal.SIGINT
