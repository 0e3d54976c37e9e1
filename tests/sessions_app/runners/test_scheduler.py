"""Many sessions on a few threads."""

import threading
from concurrent.futures import Future
from functools import partial
from uuid import uuid4

import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.encoding import encode
from events_app.payloads.sessions import SessionCompleted
from events_app.store import listeners
from sessions_app import pauses, runners
from sessions_app.runners.scheduler import Scheduler
from tests.support.model import hang
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start


@pytest.fixture
def scheduler(home):
    scheduler = Scheduler()
    yield scheduler
    assert scheduler.wait_until_empty(60)


@pytest.fixture
def commits(home):
    sizes = []
    stop = listeners.subscribe(lambda events: sizes.append(len(events)))
    yield sizes
    stop()


def one_event(after=0):
    return store.Append(uuid4(), [encode(SessionCompleted())], SYSTEM, after)


def start_in_one_round(scheduler, coroutines):
    with scheduler._lock:
        for coroutine in coroutines:
            scheduler.start(coroutine)


def stepping_threads():
    return sum(thread.name == "correx-session" for thread in threading.enumerate())


def test_sessions_that_are_ready_share_a_commit_and_one_conflict_spoils_no_other(scheduler, commits):
    outcomes = {}

    async def append(number):
        try:
            outcomes[number] = len(await pauses.commit(one_event(after=5 if number == 7 else 0)))
        except store.SequenceTaken:
            outcomes[number] = "conflict"

    start_in_one_round(scheduler, map(append, range(16)))

    assert scheduler.wait_until_empty(60)
    assert outcomes == dict.fromkeys(range(16), 1) | {7: "conflict"}
    assert (sum(commits), len(commits) < 8) == (15, True)


def test_a_session_that_never_waits_takes_turns_with_the_others(scheduler):
    order = []

    async def busy(name):
        for _ in range(20):
            await pauses.commit(one_event())
            order.append(name)

    start_in_one_round(scheduler, [busy("a"), busy("b")])

    assert scheduler.wait_until_empty(60)
    assert set(order[:10]) == set(order[-10:]) == {"a", "b"}


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_session_that_blocks_delays_no_other_even_if_it_does_not_say_so(scheduler, is_declared):
    released, waited = threading.Event(), []

    async def block():
        waited.append(await pauses.blocking(released.wait, 60) if is_declared else released.wait(60))

    async def release():
        await pauses.commit(one_event())
        released.set()

    start_in_one_round(scheduler, [block(), block(), block(), release()])

    assert (scheduler.wait_until_empty(90), waited) == (True, [True] * 3)


def test_a_call_that_passes_its_limit_is_left_behind_and_its_late_result_resumes_nobody(scheduler):
    released, outcomes = threading.Event(), []

    async def wait():
        with pytest.raises(pauses.Overdue):
            await pauses.blocking_within(0.2, partial(released.wait, 60))
        released.set()
        outcomes.append(await pauses.blocking_within(60, lambda: "in time"))
        outcomes.append(len(await pauses.commit(one_event())))

    scheduler.start(wait())

    assert (scheduler.wait_until_empty(60), outcomes) == (True, ["in time", 1])


def test_a_limit_holds_after_a_step_so_slow_that_the_watching_thread_has_gone(scheduler):
    released, outcomes = threading.Event(), []

    async def wait():
        wait_until(lambda: not scheduler._is_watched, timeout=60)
        try:
            outcomes.append(await pauses.blocking_within(0.1, partial(released.wait, 10)))
        except pauses.Overdue:
            outcomes.append("overdue")
        released.set()

    scheduler.start(wait())

    assert (scheduler.wait_until_empty(90), outcomes) == (True, ["overdue"])


def test_an_error_reaches_the_session_that_waited_for_it(scheduler):
    future, caught = Future(), []

    async def wait(pause):
        try:
            await pause
        except (ZeroDivisionError, SystemExit) as error:
            caught.append(type(error))

    scheduler.start(wait(pauses.blocking(divmod, 1, 0)))
    scheduler.start(wait(pauses.until_done(future)))
    future.set_exception(SystemExit())

    assert (scheduler.wait_until_empty(60), set(caught)) == (True, {ZeroDivisionError, SystemExit})


def test_silent_model_calls_hold_no_thread_and_each_can_be_cancelled(home, model):
    home.write("config.toml", model.config())
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Go"')
    save_workflow(home, '[stages.only]\nkind = "set"', id="quick")
    model.respond_with(lambda request: hang())
    silent = [start() for _ in range(70)]
    runner = runners.start()
    try:
        wait_until(lambda: len(model.requests) == 70, timeout=90)
        start("quick").wait_for("completed")
        wait_until(lambda: stepping_threads() <= 3, timeout=60)
    finally:
        for session in silent:
            session.cancel()
        runner.stop()

    assert {session.payloads("inference.failed")[0].reason for session in silent} == {"cancelled"}
