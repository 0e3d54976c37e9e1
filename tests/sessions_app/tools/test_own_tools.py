"""What an own tool is told of its call, and how long it may take."""

import asyncio
import threading

import pytest

from sessions_app import runners
from sessions_app.bodies import ForkRequest
from sessions_app.forks.services import fork_session
from sessions_app.tools.plugins import ToolContext, ToolError, tool
from tests.support.model import call, say
from tests.support.services import wait_until
from tests.support.sessions import Hosted, operator, save_workflow, start

seen = []
release = threading.Event()


@tool(tier="T0")
def charge(context: ToolContext, failures: int = 0) -> None:
    seen.append(context)
    if len(seen) <= failures:
        raise ToolError("The bank is busy.")


@tool(tier="T4", idempotent=True)
def refund(context: ToolContext, amount: float, note: str = "") -> None:
    seen.append(context.call_id)


@tool(tier="T0", timeout="0.1s")
def block(context: ToolContext) -> None:
    release.wait(30)
    seen.append(context.is_cancelled())


@tool(tier="T0")
async def linger() -> None:
    try:
        await asyncio.Event().wait()
    finally:
        seen.append("stopped")


@tool(tier="T0")
def browse() -> str:
    # As Playwright's synchronous API does, from its `start()` until its `stop()`.
    seen.append(asyncio.new_event_loop())
    asyncio._set_running_loop(seen[-1])
    return "opened"


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    (about := tmp_path / "packages/billing-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: billing\nVersion: 1.0\n")
    names = ("charge", "refund", "block", "linger", "browse")
    points = "".join(f"{name} = {__name__}:{name}\n" for name in names)
    (about / "entry_points.txt").write_text(f"[correx.tools]\n{points}")
    monkeypatch.syspath_prepend(about.parent)
    seen.clear()


def test_a_calls_id_outlasts_a_retry_and_a_resume_and_is_no_other_calls(home, model):
    home.write("config.toml", model.config())
    stages = """
        [stages.first]
        kind = "tool"
        tool = "charge"
        args = { failures = 2 }
        retry = { attempts = 2, backoff = "0.01s" }
        next = "second"

        [stages.second]
        kind = "agent"
        prompt = "Charge twice."
        tools = ["charge"]
    """
    save_workflow(home, stages)
    model.script(*[call("charge"), call("charge"), say("Done.")] * 2)
    session = start()
    wait_until(lambda: session.run().row.status == "failed")

    assert session.resume().run().decide().run().row.status == "completed"
    start().run()

    ids = [context.call_id for context in seen]
    assert ids[:3] == [f"{session.id}:call_1"] * 3
    assert len(set(ids[2:])) == len(ids[2:]) == 6
    assert seen[0].starter == session.state.origin.starter


@pytest.mark.parametrize(
    ("now", "asks"),
    [
        ("amount = 8", True),
        ('amount = 8.0, note = ""', True),
        ('amount = 8, note = "more"', False),
        ("amount = 9", False),
    ],
)
def test_a_fork_asks_before_it_repeats_a_call_under_a_new_id(home, now, asks):
    home.write("policy.toml", '[[rules]]\ntool = "refund"\naction = "allow"')
    stage = '[stages.only]\nkind = "tool"\ntool = "refund"\nargs = {{ {} }}'
    save_workflow(home, stage.format("amount = 8"))
    source = start().run()
    save_workflow(home, stage.format(now))

    forked = Hosted(fork_session(operator(), source.id, ForkRequest(stage="only")).session_id).run()

    assert (forked.row.status, len(seen)) == (("waiting", 1) if asks else ("completed", 2))


def test_a_function_that_passes_its_limit_is_left_behind_and_told_so(bench):
    assert bench.failure("block").startswith("tool_timeout: block passed its time limit of 0.1 s.")
    release.set()
    assert wait_until(lambda: seen) == [True]


def test_a_coroutine_is_stopped_at_the_limit_that_all_tools_have(bench):
    bench.configure('[tools]\ntimeout = "0.1s"')

    assert bench.failure("linger").startswith("tool_timeout")
    assert wait_until(lambda: seen) == ["stopped"]


def test_a_function_that_leaves_an_event_loop_running_spoils_no_result_and_no_later_step(home):
    save_workflow(home, '[stages.only]\nkind = "tool"\ntool = "browse"')
    runner = runners.start()
    try:
        sessions = [start().wait_for("completed") for _ in range(2)]
    finally:
        runner.stop()
        for loop in seen:
            loop.close()

    assert [each.payloads("tool.completed")[0].result for each in sessions] == [{"result": "opened"}] * 2
