"""A checkpoint is a request in the inbox, answered there or relayed by the agent."""

import time

import pytest

from tests.sessions_app.guided.conftest import AGREED
from tests.support import accounts
from tests.support.guided import at_once, checkpoint_step, save_guided
from tests.support.services import wait_until

OWN = {"message": "Which?", "options": [{"id": "a", "label": "A"}, {"id": "b", "label": "B"}]}


@pytest.fixture
def inbox(home):
    class Inbox:
        api = accounts.api("approver-1", "approver")

        def pending(self):
            return self.api.get("/approvals?status=pending").json()["results"]

        def get(self, request):
            return self.api.get(f"/approvals/{request['id']}").json()

        def decide(self, decision="approve", request=None, **keys):
            request = request or self.pending()[0]
            body = {"decision": decision, "digest": request["digest"]} | keys
            return self.api.post(f"/approvals/{request['id']}/decision", body).status_code

    return Inbox()


@pytest.fixture
def human(home):
    home.write("config.toml", '[guided]\ncheckpoints = "human"\n')


def entered(agent, home, *steps):
    save_guided(
        home, "gated", {"ask": {"steps": list(steps)}, "after": {}, "complete": {"steps": list(steps)}}
    )
    session = agent.start("gated")
    session.go("ask")
    return session


def test_a_relayed_answer_is_recorded_as_the_agents(job, inbox):
    said = job.yield_checkpoint(checkpoint_id="confirm").json
    [request] = inbox.pending()
    assert (said["status"], job.status["status"]) == ("yielded", "blocked")
    assert said["approval_url"].endswith(f"/ui/inbox/{request['id']}")
    assert (request["kind"], request["message"]) == ("checkpoint", "Go on?")
    assert job.present_checkpoint().yaml["options"] == checkpoint_step("confirm")["options"]

    answer = job.respond_checkpoint(option_id="yes").json

    assert (answer["resolved_option"], answer["effect"]) == ("yes", {"setVariable": {"is_agreed": True}})
    assert job.resume_checkpoint().json["effect"] == answer["effect"]
    assert job.view("checkpoints")["plan-confirm"]["variablesSet"] == {"is_agreed": True}
    settled = inbox.get(request)
    assert settled["status"] == "approved"
    assert [(vote["actor"]["kind"], vote["actor"]["name"]) for vote in settled["votes"]] == [
        ("agent", "operator")
    ]
    assert inbox.decide(request=request, option="no") == 409


def test_an_open_checkpoint_gates_its_own_session_only(job):
    child = job.child("job")
    job.yield_checkpoint(checkpoint_id="confirm")

    for tool, arguments in {
        "get_workflow": {},
        "next_activity": {"activity_id": "build"},
        "get_activity": {"context_tokens": 1},
        "get_technique": {},
        "get_resource": {"resource_id": "guide"},
        "yield_checkpoint": {"checkpoint_id": "confirm"},
        "resume_checkpoint": {},
        "get_trace": {},
    }.items():
        assert "checkpoint is still active" in job.refused(tool, **arguments)
    job.record_usage(activity="plan", usage={})
    job.child("job")
    child.go("plan")


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"auto_advance": False}, "exactly one"),
        ({"condition_not_met": False}, "exactly one"),
        ({"option_id": "yes", "auto_advance": True}, "exactly one"),
        ({"option_id": "maybe"}, "Invalid option 'maybe'. The options are: yes, no"),
        ({"auto_advance": True}, "cannot auto-advance"),
        ({"condition_not_met": True}, "no condition"),
    ],
)
def test_what_is_no_answer_closes_nothing(job, response, cause):
    job.yield_checkpoint(checkpoint_id="confirm")
    assert cause in job.refused("respond_checkpoint", **response)
    assert job.status["status"] == "blocked"
    job.respond_checkpoint(option_id="no", auto_advance=False)


def test_with_none_open_the_error_has_the_words_that_workflows_look_for(job):
    assert "no active checkpoint on session" in job.refused("present_checkpoint")
    assert "no active checkpoint on session" in job.refused("respond_checkpoint", option_id="yes")


def test_an_answer_from_the_inbox_stands_and_is_returned(job, inbox):
    job.yield_checkpoint(checkpoint_id="confirm")
    assert inbox.decide(option="no", comment="Not yet.") == 200

    assert job.present_checkpoint().yaml["resolved_option"] == "no"
    answer = job.respond_checkpoint(option_id="yes").json

    assert (answer["resolved_option"], answer["answered_by"], answer["comment"]) == (
        "no",
        ["approver-1"],
        "Not yet.",
    )
    assert job.view("variables")["is_agreed"] is False
    assert "no active checkpoint" in job.refused("respond_checkpoint", option_id="yes")


def test_of_an_approver_and_the_agent_answering_at_once_one_answer_holds(job, inbox):
    def race(request):
        racers = [
            lambda: inbox.decide(request=request, option="no"),
            lambda: job.respond_checkpoint(option_id="yes"),
        ]
        return at_once(lambda which: racers[which](), 2)

    for number in range(4):
        job.yield_checkpoint(checkpoint_id=f"confirm#{number}")

        status, said = race(inbox.pending()[0])

        assert (status, said.json["resolved_option"]) in [(200, "no"), (409, "yes")]
        assert job.view("variables")["is_agreed"] is (status == 409)


def test_an_answer_holds_for_one_visit(job):
    job.yield_checkpoint(checkpoint_id="confirm")
    job.respond_checkpoint(option_id="no")
    replayed = job.yield_checkpoint(checkpoint_id="confirm").json
    assert (replayed["status"], replayed["resolved_option"]) == ("replayed", "no")

    job.go("build")
    job.go("plan")

    assert job.yield_checkpoint(checkpoint_id="confirm").json["status"] == "yielded"


def test_an_agent_may_ask_a_question_of_its_own(job, inbox):
    assert "declares: confirm" in job.refused("yield_checkpoint", checkpoint_id="which")
    assert "declares 'confirm'" in job.refused("yield_checkpoint", checkpoint_id="confirm", **OWN)
    twice = OWN | {"options": OWN["options"][:1] * 2}
    assert "id of its own" in job.refused("yield_checkpoint", checkpoint_id="which", **twice)

    job.yield_checkpoint(checkpoint_id="which", **OWN)

    assert job.present_checkpoint().yaml.items() >= {"declared": False, "blocking": True, **OWN}.items()
    assert "wrote this question itself" in inbox.pending()[0]["agent_reason"]
    job.respond_checkpoint(option_id="b")
    assert job.yield_checkpoint(checkpoint_id="which", **OWN).json["status"] == "replayed"
    assert (
        job.yield_checkpoint(checkpoint_id="which", **OWN | {"message": "Delete?"}).json["status"]
        == "yielded"
    )


def test_the_default_is_taken_only_after_its_wait(agent, home):
    timed = {"defaultOption": "yes", "blocking": False}
    session = entered(
        agent,
        home,
        checkpoint_step("soon", autoAdvanceMs=1, **timed),
        checkpoint_step("late", autoAdvanceMs=10**6, **timed),
    )
    session.yield_checkpoint(checkpoint_id="soon")
    assert session.present_checkpoint().yaml["blocking"] is False
    raised = int(time.time())
    wait_until(lambda: time.time() >= raised + 1)
    assert session.respond_checkpoint(auto_advance=True).json["resolved_option"] == "yes"
    session.yield_checkpoint(checkpoint_id="late")
    assert "for another" in session.refused("respond_checkpoint", auto_advance=True)


def test_a_dismissal_withdraws_the_request(agent, home, inbox):
    session = entered(agent, home, checkpoint_step("maybe", condition=AGREED))
    session.yield_checkpoint(checkpoint_id="maybe")
    [request] = inbox.pending()

    assert session.respond_checkpoint(condition_not_met=True).json["dismissed"] is True

    assert inbox.get(request)["status"] == "withdrawn"
    assert session.view("checkpoints")["ask-maybe"]["optionId"] == "__condition_not_met__"
    session.go("after")


def test_a_persons_rejection_cannot_be_talked_around(job, inbox):
    job.yield_checkpoint(checkpoint_id="confirm")
    assert inbox.decide("reject", comment="Wrong plan.") == 200

    assert "rejected by approver-1 (Wrong plan.)" in job.refused("respond_checkpoint", option_id="yes")
    assert "rejected" in job.refused("resume_checkpoint")
    job.go("plan", progress_published=True)
    assert "cannot be left" in job.refused("next_activity", activity_id="build")
    job.yield_checkpoint(checkpoint_id="confirm")
    assert "Only an approver" in job.refused("respond_checkpoint", option_id="yes")

    inbox.decide(option="yes")
    job.go("build")


def test_silence_is_no_answer(job, home, inbox):
    """No server is running to expire the request."""
    home.write("config.toml", '[guided]\ncheckpoint_timeout = "0.001s"\n')
    job.yield_checkpoint(checkpoint_id="confirm")
    wait_until(lambda: job.status["status"] == "active")

    assert "expired" in job.refused("respond_checkpoint", option_id="yes")
    assert "cannot be left" in job.refused("next_activity", activity_id="build")
    home.write("config.toml", "")
    job.yield_checkpoint(checkpoint_id="confirm")
    job.respond_checkpoint(option_id="yes")
    job.go("build")


def test_in_human_mode_only_an_approver_answers(agent, home, inbox, human):
    session = entered(
        agent, home, checkpoint_step("gate", condition=AGREED, defaultOption="yes", autoAdvanceMs=1)
    )
    link = session.yield_checkpoint(checkpoint_id="gate").json["approval_url"]
    home.write("config.toml", "")

    for response in [{"option_id": "yes"}, {"auto_advance": True}, {"condition_not_met": True}, {}]:
        refusal = session.refused("respond_checkpoint", **response)
        assert link in refusal
        assert "wait" in refusal
    inbox.decide(option="yes")

    assert session.respond_checkpoint().json["resolved_option"] == "yes"


def test_in_human_mode_a_blocking_checkpoint_cannot_be_walked_past(job, inbox, human):
    for target in ("build", "__terminal__"):
        assert "'confirm'" in job.refused("next_activity", activity_id=target, variables_changed={"x": 1})
    job.go("plan", progress_published=True)
    assert (job.status["completed_activities"], job.status["variables"]) == ([], {"is_agreed": False})

    job.yield_checkpoint(checkpoint_id="confirm")
    inbox.decide(option="yes")
    job.go("build")
    job.go("plan")

    assert "'confirm'" in job.refused("next_activity", activity_id="build")


def test_in_relayed_mode_walking_past_is_a_warning(job):
    assert "The blocking checkpoint 'confirm' was never raised." in job.go("build").warnings


def test_in_human_mode_a_checkpoint_that_may_not_apply_can_be_passed(agent, home, inbox, human):
    leaving = [
        {"id": "leave", "label": "Leave", "effect": {"transitionTo": "after", "skipActivities": ["x"]}}
    ]
    loop = {"kind": "loop", "id": "each", "loopType": "forEach", "steps": [checkpoint_step("inner")]}
    optional = [{"when": "x"}, {"condition": AGREED}, {"blocking": False}, {"required": False}]
    steps = [checkpoint_step(f"optional-{number}", **keys) for number, keys in enumerate(optional)]
    session = entered(
        agent, home, *steps, loop, checkpoint_step("first", options=leaving), checkpoint_step("second")
    )
    session.yield_checkpoint(checkpoint_id="first")
    inbox.decide(option="leave")

    assert "'second'" in session.refused("next_activity", activity_id="complete")
    session.go("after")
    assert session.view("activities")["skipped"] == ["x"]


def test_the_complete_activity_can_still_ask(agent, home, inbox):
    session = entered(agent, home, checkpoint_step("close", message="Close {user_request}?"))
    session.go("complete", variables_changed={"user_request": "it"})
    session.yield_checkpoint(checkpoint_id="close")
    [request] = inbox.pending()
    assert (request["message"], request["agent_reason"]) == ("Close {user_request}?", 'user_request = "it"')

    assert inbox.decide(option="yes") == 200

    assert session.status["status"] == "completed"
    assert inbox.api.get(f"/sessions/{request['session_id']}").json()["status"] == "completed"
