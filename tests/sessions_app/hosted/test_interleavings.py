"""Between any two steps of the loop, something else happens: a death, a takeover, or a person's act."""

import importlib
import json
import random
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.errors import Conflict
from events_app.payloads.approvals import ApprovalResolved
from sessions_app import pauses
from sessions_app.hosted import family, state_cache
from sessions_app.hosted.advance import advance
from sessions_app.hosted.context.rebuild import request_of
from sessions_app.hosted.rules.decide import decide
from sessions_app.hosted.rules.steps import End
from sessions_app.hosted.writer import Writer
from sessions_app.models import Session
from sessions_app.runners import job
from tests.support.model import call, calls, fail, say
from tests.support.sessions import Hosted, save_workflow, start
from workflows_app import versions

TOOLS = """
from sessions_app.tools.plugins import tool

ran = []

@tool(tier="T0")
def free(name: str) -> None:
    ran.append(name)

@tool(tier="T3")
def gated(name: str) -> None:
    ran.append(name)
"""
PARENT = """
    [stages.first]
    kind = "tool"
    tool = "free"
    args = { name = "first" }
    next = "each"

    [stages.each]
    kind = "workflow"
    workflow = "child"
    for_each = "['a', 'b']"
    inputs = { name = "{{ item }}" }
    next = "work"

    [stages.work]
    kind = "agent"
    prompt = "Go"
    tools = ["free", "gated", "ask_human"]
    retry = { attempts = 2, backoff = "0.001s" }
"""
CHILD = """
    [stages.before]
    kind = "tool"
    tool = "gated"
    args = { name = "{{ inputs.name }} before" }
    next = "ask"

    [stages.ask]
    kind = "approval"
    message = "Go on?"
    next = "after"

    [stages.after]
    kind = "tool"
    tool = "free"
    args = { name = "{{ inputs.name }} after" }
"""
BUDGET = 'budget = { time = "1h" }'


class Died(BaseException):
    """Nothing in the loop catches it, so all that was not committed is lost."""


@pytest.fixture
def ran(home, model, tmp_path, monkeypatch):
    """The effects that really happened."""
    (about := tmp_path / "packages/counting-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: counting\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[correx.tools]\nfree = counting:free\ngated = counting:gated\n")
    (about.parent / "counting.py").write_text(TOOLS)
    monkeypatch.syspath_prepend(about.parent)
    home.write("config.toml", model.config())
    save_workflow(home, CHILD, id="child", top='inputs.name = { type = "string" }')
    save_workflow(home, PARENT, top=BUDGET)
    effects = importlib.import_module("counting").ran
    effects.clear()
    return effects


def family_of(root):
    rows = Session.objects.filter(root_id=root.id).order_by("-started_event_id")
    return [Hosted(session_id) for session_id in rows.values_list("id", flat=True)]


def time_runs_out(session):
    """What the loop does when it wakes this session after its deadline."""
    writer = Writer(state_cache.load(session.id))
    if not (writer.state.has_ended or writer.state.open_intent):
        workflow = versions.load(writer.state.origin.workflow_hash)
        step = decide(writer.state, workflow, datetime.now(UTC) + timedelta(days=1))
        if isinstance(step, End):
            family.end(writer, step)
            pauses.finish(writer.commit())


class World:
    def __init__(self, seed, model, ran):
        self.random, self.ran, self.mishaps_left = random.Random(seed), ran, 14
        # How many more times than once a person has let each effect happen.
        self.repeats_allowed = Counter()
        self.rejected = set()
        model.respond_with(self.reply)
        self.root = start()

    def reply(self, request):
        if not request.get("tools"):
            return say("It is under way.")
        if self.random.random() < 0.2:
            return fail(self.random.choice([500, 401]))
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn >= 2:
            return say("Done.")
        tools = ("gated", "free", "gated")
        effects = [call(tool, name=f"{turn} {number}") for number, tool in enumerate(tools)]
        return calls(*effects, call("ask_human", question="More?"))

    def play(self):
        for _ in range(200):
            if self.root.row.status in ("completed", "cancelled"):
                return
            if due := sorted(job.due().filter(root_id=self.root.id), key=self.age):
                with suppress(Died):
                    advance(self.random.choice(due), should_stop=self.interfere)
            elif self.root.row.status == "failed":
                self.root.resume()
            else:
                is_backing_off = self.root.row.waiting_for == "retry"
                assert self.decide() or is_backing_off, "Nothing can ever wake the session."
        pytest.fail("The session does not end.")

    def age(self, session_id):
        return Hosted(session_id).row.started_event_id

    def interfere(self):
        if not self.mishaps_left or self.random.random() > 0.2:
            return False
        self.mishaps_left -= 1
        session = self.random.choice(family_of(self.root))
        acts = ["die"] * 6 + ["take over", "decide", "time"] * 4 + ["steer", "ask", "stop"] * 2 + ["cancel"]
        with suppress(Conflict):
            match self.random.choice(acts):
                case "die":
                    raise Died
                case "take over":
                    advance(session.id)
                case "decide":
                    self.decide()
                case "time":
                    for member in self.random.sample(members := family_of(self.root), len(members)):
                        time_runs_out(member)
                case "steer":
                    session.say("Be brief")
                case "ask":
                    session.say("How far along is it?")
                case "cancel" if self.random.random() < 0.3:
                    self.root.cancel()
                case "stop":
                    return True
        return False

    def decide(self):
        waiting = [(session, request) for session in family_of(self.root) for request in session.requests()]
        if not waiting:
            return False
        session, request = self.random.choice(waiting)
        name = request.terms.call and request.terms.call.arguments["name"]
        act = self.random.choice(["approve"] * 5 + ["reject", "expire", "edit"])
        if act == "expire":
            expired = ApprovalResolved(approval_id=request.approval_id, status="expired")
            store.append(session.id, [expired], actor=SYSTEM, after=None)
        elif request.kind == "unknown_outcome":
            option = self.random.choice(["rerun", "done", "fail"])
            self.repeats_allowed[name] += option != "done"
            session.decide(request=request, option=option)
        elif act == "reject":
            if name and session.id == self.root.id:
                self.rejected.add((name, self.ran.count(name)))
            session.decide("reject", request)
        elif act == "edit" and name:
            session.decide(request=request, arguments={"name": f"{name} edited"})
        else:
            session.decide(request=request, comment="Yes")
        return True


@pytest.mark.parametrize("seed", range(6))
def test_whatever_comes_between_two_steps_a_session_ends_and_repeats_no_effect(seed, model, ran):
    world = World(seed, model, ran)

    world.play()

    def unedited(name):
        return re.sub("( edited)+$", "", name)

    allowed = Counter(map(unedited, world.repeats_allowed.elements()))
    assert all(count <= 1 + allowed[name] for name, count in Counter(map(unedited, ran)).items()), ran
    assert all(ran.count(name) == count for name, count in world.rejected)
    assert model.refusals == []
    for session in family_of(world.root):
        assert (session.row.status, session.requests()) == (session.state.status, [])
        assert session.state.has_ended
        assert "internal_error" not in json.dumps([event.row.payload for event in session.events()])
        assert all(request_of(event.id) for event in session.events("inference.started"))


def test_a_resume_keeps_a_result_that_came_just_before_the_time_ran_out(ran):
    session = start()
    advance(session.id, should_stop=lambda: bool(ran))
    time_runs_out(session)
    assert session.state.failure.reason == "budget_exhausted"

    session.resume().run()

    assert (ran, session.row.stage) == (["first"], "each")


def test_children_that_ran_out_of_time_are_resumed_and_not_started_again(ran):
    session = start().run()
    for child in session.children:
        child.decide().run()
    assert session.row.wake_at is None

    for member in (session, *session.children):
        time_runs_out(member)
    assert session.run().state.failure.reason == "budget_exhausted"
    session.resume().run()

    assert sorted(ran) == ["a before", "b before", "first"]
    assert [child.row.waiting_for for child in session.children] == ["approval", "approval"]


def test_a_rejection_outlasts_a_resume_even_if_the_policy_now_allows_the_call(home, model, ran):
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = ["gated"]', top=BUDGET)
    model.script(call("gated", name="unwanted"), say("Fine."))
    session = start().run().decide("reject")
    time_runs_out(session)
    home.write("policy.toml", '[[rules]]\ntool = "gated"\naction = "allow"')

    session.resume().run()

    assert (ran, session.row.status) == ([], "completed")
