"""Two web processes and three workers under every fault, in a seeded order.

Each round starts 40 sessions. CORREX_CHAOS_ROUNDS and CORREX_CHAOS_SEED make a longer or different run.
"""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from uuid import UUID, uuid4

import httpx2
import psutil
import pytest
from django.db import connection
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from events_app import store
from events_app.envelope import SYSTEM_STREAM
from sessions_app.models import Session
from sessions_app.runners.base import STALLED_AFTER
from tests.sessions_app.runners.effects import NO_SANDBOX, POLICY, effect, effects, effects_in, stage
from tests.support.homes import Home
from tests.support.model import call, say
from tests.support.postgres import Postgres
from tests.support.server import Server, run_correx
from tests.support.services import wait_until
from tests.support.sessions import Hosted, save_workflow
from tests.support.workers import Worker

ROUNDS = int(os.environ.get("CORREX_CHAOS_ROUNDS", "1"))
SEED = int(os.environ.get("CORREX_CHAOS_SEED", "1"))
SESSIONS_PER_FAULT = 5
STEPS = ("first", "second", "third")
WORKFLOW = (
    stage("first", then="sleep 0.7", next="second")
    + stage("second", asks=True, then="sleep 0.7", next="third")
    + '[stages.third]\nkind = "agent"\nprompt = "Go"\ntools = ["shell"]'
)


class Cluster:
    def __init__(self, stack, home, postgres, redis):
        self.postgres, self.redis, self.random = postgres, redis, random.Random(SEED)
        env = {"REDIS_URL": redis.url}
        self.workers = [Worker(home, "--concurrency", "4", env=env).launch() for _ in range(3)]
        for worker in self.workers:
            stack.callback(worker.kill)
        self.webs = [stack.enter_context(Server(home, "--no-worker", env=env)) for _ in range(2)]
        self.clients = [web.client("operator", "operator", "approver") for web in self.webs]
        self.token = self.webs[0].token("operator")
        self.frozen = []
        for worker in self.workers:
            worker.wait()

    def request(self, method, path, **options):
        """As a careful client would: try each web process until one gives a definite answer."""

        def answer():
            for client in random.sample(self.clients, 2):
                with suppress(httpx2.TransportError):
                    response = client.request(method, path, **options)
                    if response.status_code != 503:
                        return response
            return None

        response = wait_until(answer, timeout=120)
        assert response.status_code < 500, response.text
        return response

    def busy_worker(self):
        def running_a_tool():
            awake = [worker for worker in self.workers if worker not in self.frozen]
            return [worker for worker in awake if psutil.Process(worker.process.pid).children()]

        return self.random.choice(wait_until(running_a_tool, timeout=120))

    def kill_worker(self):
        worker = self.busy_worker()
        worker.kill()
        worker.launch().wait()

    def kill_web(self):
        web = self.random.choice(self.webs)
        web.kill()
        web.start()

    def freeze_worker(self):
        worker = self.busy_worker()
        worker.process.send_signal(signal.SIGSTOP)
        self.frozen.append(worker)
        self.thaw_at = time.monotonic() + 1.5 * STALLED_AFTER.total_seconds()

    def thaw_workers(self):
        while self.frozen:
            wait_until(lambda: time.monotonic() > self.thaw_at)
            self.frozen.pop().process.send_signal(signal.SIGCONT)

    def crash_postgres(self):
        self.busy_worker()
        self.postgres.stop()
        self.postgres.start()
        connection.close()

    def restart_redis(self):
        self.redis.stop()
        self.redis.start()


class Background(threading.Thread):
    def __init__(self, work):
        super().__init__(daemon=True)
        self.work, self.stopping, self.error = work, threading.Event(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.join(150)
        if self.error:
            raise self.error

    def run(self):
        try:
            while not self.stopping.wait(0.2):
                self.work(self.stopping)
        except BaseException as error:
            self.error = error


def follower(web, token, received):
    def follow(stopping):
        url = f"{web.ws_url}/stream?lastEventId={received[-1]['id'] if received else 0}"
        headers = {"Authorization": f"Bearer {token}"}
        with (
            suppress(OSError, WebSocketException),
            connect(url, additional_headers=headers, proxy=None) as socket,
        ):
            while not stopping.is_set():
                with suppress(TimeoutError):
                    if "sequence" in (frame := json.loads(socket.recv(timeout=0.5))):
                        received.append(frame)

    return follow


def approver(cluster, acknowledged, reruns):
    """Approves everything. For an unknown outcome, looks whether the effect took place."""

    def decide_pending(stopping):
        for request in cluster.request("GET", "/approvals", params={"status": "pending"}).json()["results"]:
            decision = {"decision": "approve", "digest": request["digest"]}
            if request["kind"] == "unknown_outcome":
                [step] = (step for step in STEPS if step in request["arguments"]["command"])
                workspace = cluster.request("GET", f"/sessions/{request['session_id']}").json()[
                    "workspace_path"
                ]
                decision["option"] = "done" if step in effects_in(workspace) else "rerun"
                reruns[request["session_id"], step] += decision["option"] == "rerun"
            if cluster.request("POST", f"/approvals/{request['id']}/decision", json=decision).is_success:
                acknowledged.add(UUID(request["id"]))

    return decide_pending


@pytest.fixture
def own_postgres():
    postgres = Postgres(fsync=True)
    yield postgres
    postgres.remove()


@pytest.mark.timeout(400 * ROUNDS)
def test_every_promise_holds_under_faults(tmp_path, own_postgres, redis, model, django_db_blocker):
    home = Home(tmp_path, own_postgres.url(own_postgres.create_database()))
    home.write("config.toml", NO_SANDBOX + model.config())
    home.write("policy.toml", POLICY)
    save_workflow(home, WORKFLOW)
    third = call("shell", command=effect("third", then="sleep 0.3"))
    model.respond_with(lambda request: say("Done.") if request["messages"][-1]["role"] == "tool" else third)
    sessions, decided, reruns, streams = [], set(), Counter(), ([], [])

    with django_db_blocker.unblock(), home.in_use(), ExitStack() as stack:
        cluster = Cluster(stack, home, own_postgres, redis)
        stack.enter_context(Background(approver(cluster, decided, reruns)))
        for web, received in zip(cluster.webs, streams, strict=True):
            stack.enter_context(Background(follower(web, cluster.token, received)))
        for _ in range(ROUNDS):
            faults = [cluster.kill_worker] * 3 + [cluster.kill_web] * 2
            faults += [cluster.freeze_worker, cluster.crash_postgres, cluster.restart_redis]
            for fault in cluster.random.sample(faults, len(faults)):
                for session_id in (uuid4() for _ in range(SESSIONS_PER_FAULT)):
                    body = {"workflow_id": "job", "session_id": str(session_id)}
                    cluster.request("POST", "/sessions", json=body).raise_for_status()
                    sessions.append(Hosted(session_id))
                fault()
            cluster.thaw_workers()
        wait_until(lambda: not Session.objects.filter(finished_at=None).exists(), timeout=240)

        assert Counter(session.row.status for session in sessions) == {"completed": 40 * ROUNDS}
        for session in sessions:
            counts = Counter(effects(session))
            assert all(1 <= counts[step] <= 1 + reruns[str(session.id), step] for step in STEPS), counts
        assert decided <= {
            event.payload.approval_id for event in store.read_everything(types=["approval.voted"])
        }

        def streams_hold_the_log():
            log = [event.as_json() for event in store.read_everything() if event.session_id != SYSTEM_STREAM]
            return all(received == log for received in streams)

        wait_until(streams_hold_the_log)
        verified = run_correx(home, "verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr
        interrupted = list(store.read_everything(types=["tool.interrupted"]))
        assert interrupted
        print(f"{len(sessions)} sessions, {store.last_id()} events, {len(interrupted)} unknown outcomes")
