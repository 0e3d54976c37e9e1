import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
from django.db import connection

from sessions_app.runners.base import STALLED_AFTER
from tests.sessions_app.runners.effects import NO_SANDBOX, POLICY, effects, stage
from tests.support.homes import Home
from tests.support.server import run_correx
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start
from tests.support.workers import Worker


def count(table):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT COUNT(*) FROM {table}")
        return cursor.fetchone()[0]


def test_a_frozen_worker_is_taken_over_but_a_slow_or_stopping_one_is_not(postgres_home):
    """The three share one wait for the heartbeat's timeout."""
    postgres_home.write("config.toml", NO_SANDBOX)
    postgres_home.write("policy.toml", POLICY)
    save_workflow(postgres_home, stage("slow", then="cat gate", next="after") + stage("after"))
    sessions = []

    with ExitStack() as stack:

        def busy_worker():
            session = start()
            os.mkfifo(session.workspace / "gate")
            worker = stack.enter_context(
                Worker(postgres_home, "--concurrency", "1", env={"CORREX_STOP_SECONDS": "120"})
            )
            wait_until(lambda: effects(session))
            sessions.append(session)
            return worker

        _, stopping, frozen = busy_worker(), busy_worker(), busy_worker()
        slow, handed_on, taken_over = sessions
        stopping.process.send_signal(signal.SIGTERM)
        stack.enter_context(Worker(postgres_home))
        frozen.process.send_signal(signal.SIGSTOP)

        assert [request.kind for request in taken_over.wait_for("waiting").requests()] == ["unknown_outcome"]
        assert taken_over.events("tool.interrupted")[0].at - slow.events("tool.started")[0].at > STALLED_AFTER
        for session in sessions:
            (session.workspace / "gate").write_text("go on")
        frozen.process.send_signal(signal.SIGCONT)
        assert wait_until(lambda: taken_over.payloads("tool.completed"))[0].late
        taken_over.decide(option="done")

        assert stopping.process.wait(timeout=60) == 0
        assert [effects(session.wait_for("completed")) for session in sessions] == [["slow", "after"]] * 3
        assert not slow.events("tool.interrupted") + handed_on.events("tool.interrupted")
        wait_until(lambda: count("procrastinate_jobs") == count("procrastinate_events") == 0)
        assert "Traceback" not in frozen.log + stopping.log


def test_several_processes_can_start_at_once_on_an_empty_database(tmp_path, postgres, django_db_blocker):
    home = Home(tmp_path, postgres.url(postgres.create_database()))
    workers = [Worker(home).launch() for _ in range(3)]
    try:
        for worker in workers:
            worker.wait()
        with django_db_blocker.unblock(), home.in_use():
            save_workflow(home, '[stages.only]\nkind = "set"')
            start().wait_for("completed")
        assert [worker.stop() for worker in workers] == [0, 0, 0]
    finally:
        for worker in workers:
            worker.kill()

    assert sum("Made the key" in worker.log for worker in workers) == 1


def test_a_worker_on_sqlite_says_what_it_needs(home):
    result = run_correx(home, "worker")

    assert (result.returncode, "needs PostgreSQL" in result.stderr) == (1, True)


def test_more_sessions_than_connections_never_starve_each_other(postgres_home):
    """Writers that hold the pool's connections must not queue behind one that has none."""
    postgres_home.write("config.toml", NO_SANDBOX)
    postgres_home.write("policy.toml", POLICY)
    save_workflow(postgres_home, stage("first", next="second") + stage("second"))
    sessions = [start() for _ in range(24)]

    with Worker(postgres_home, env={"CORREX_DATABASE_CONNECTIONS": "2"}) as worker:
        assert all(effects(session.wait_for("completed")) == ["first", "second"] for session in sessions)

    assert "get a connection" not in worker.log


def test_a_worker_that_loses_the_race_for_a_session_keeps_working(postgres_home):
    save_workflow(postgres_home, '[stages.only]\nkind = "set"')
    session = start()
    claim = (
        "INSERT INTO procrastinate_jobs (queue_name, task_name, lock, status) VALUES ('', '', %s, 'doing')"
    )

    with psycopg.connect(postgres_home.database_url) as peer, ExitStack() as stack:
        # This process makes no job tables, but any command does.
        run_correx(postgres_home, "migrate")
        peer.execute(claim, [str(session.id)])
        worker = stack.enter_context(Worker(postgres_home))
        wait_until(lambda: count("pg_locks WHERE NOT granted"))
        peer.commit()
        peer.execute("DELETE FROM procrastinate_jobs WHERE queue_name = ''")
        peer.commit()

        session.wait_for("completed")

    assert "starts again" not in worker.log


def test_a_run_becomes_a_worker_when_the_last_one_is_gone(postgres_home):
    save_workflow(postgres_home, '[stages.only]\nkind = "set"')
    with Worker(postgres_home):
        wait_until(lambda: count("procrastinate_workers"))

    with ThreadPoolExecutor(1) as thread, connection.cursor() as cursor:
        # The test, not the clock, says when the last heartbeat has grown old.
        cursor.execute("UPDATE procrastinate_workers SET last_heartbeat = now() + interval '1 minute'")
        run = thread.submit(run_correx, postgres_home, "run", "job", timeout=60)
        wait_until(lambda: count("procrastinate_jobs"))
        cursor.execute("UPDATE procrastinate_workers SET last_heartbeat = now() - interval '7 seconds'")

        assert run.result().returncode == 0
