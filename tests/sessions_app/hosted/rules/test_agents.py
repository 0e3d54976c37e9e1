import pytest

from events_app.payloads.chat import MessageReceived, MessagesDelivered
from events_app.payloads.inference import InferenceFailed
from sessions_app.hosted.rules import attempts
from sessions_app.hosted.rules.agents import MOST_REPEATS
from sessions_app.hosted.rules.steps import AbandonModelCall, AnswerQuestion, Record, TakeTurn, Wait
from tests.sessions_app.hosted.rules.given import (
    NOON,
    SECOND,
    asked,
    call,
    completed,
    failed,
    in_stage,
    resolved,
    turn,
)
from workflows_app.hosted.definition import Retry

AGENT = {"kind": "agent", "prompt": "Build it.", "tools": ["shell"]}
COUNTING = AGENT | {
    "output": {"type": "integer"},
    "checks": [{"that": "data > 0", "message": "Count from one."}],
    "output_attempts": 2,
}


def message(route):
    return MessageReceived(text="Hello", sender="operator", route=route, routed_because="")


def outage(provider, retry_at=None):
    return InferenceFailed(
        purpose="turn", provider=provider, reason="provider_error", message="Down.", retry_at=retry_at
    )


def test_an_agent_takes_turns_until_it_replies_with_no_call():
    given = in_stage(AGENT)

    assert given.step() == TakeTurn()
    assert given.after(*turn("", call(1)), completed()).step() == TakeTurn()
    assert given.after(*turn("Built.")).step().first[0].output == {"text": "Built."}


def test_a_turns_calls_run_one_at_a_time_in_order():
    given = in_stage(AGENT).after(*turn("", call(1), call(2)))

    assert (given.step().call.id, [behind.id for behind in given.step().behind]) == ("call_1", ["call_2"])
    assert given.after(asked()).step() == Wait("approval")
    assert given.after(completed()).step().call.id == "call_2"


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [(call(1, "git_push"), "unknown_tool"), (call(1, unparsed_arguments="{"), "invalid_arguments")],
)
def test_an_unusable_call_goes_back_to_the_model_and_never_to_the_gate(mistake, reason):
    given = in_stage(AGENT).after(*turn("", mistake))

    assert given.step().payloads[0].reason == reason
    assert given.recorded().step() == TakeTurn()


def test_an_agent_goes_on_after_a_rejection():
    given = in_stage(AGENT).after(*turn("", call(1)), asked(), resolved("rejected"))

    assert given.recorded().step() == TakeTurn()


def test_an_agent_that_repeats_a_failing_call_is_stopped():
    given = in_stage(AGENT)
    for number in range(1, MOST_REPEATS + 1):
        assert given.step() == TakeTurn()
        given = given.after(*turn("", call(number)), failed(call_id=f"call_{number}"))

    assert given.step().failure.reason == "repeated_failure"


def test_an_agent_may_answer_on_its_last_turn_but_gets_no_more():
    given = in_stage(AGENT | {"max_turns": 1})

    assert given.after(*turn("Built.")).step().failure is None
    assert given.after(*turn("", call(1)), completed()).step().failure.reason == "max_turns"


@pytest.mark.parametrize("text", ["3", "Here it is:\n```json\n3\n```"])
def test_an_answer_that_fits_the_schema_and_the_checks_is_accepted(text):
    assert in_stage(COUNTING).after(*turn(text)).step().first[-1].output["data"] == 3


@pytest.mark.parametrize(
    ("text", "why"), [("three", "not JSON"), ('"3"', "integer"), ("0", "Count from one.")]
)
def test_any_other_answer_is_refused_until_the_attempts_run_out(text, why):
    once = in_stage(COUNTING).after(*turn(text)).recorded()
    failure = once.after(*turn(text)).recorded().step().failure

    assert once.step() == TakeTurn()
    assert failure.reason == "output_invalid"
    assert why in failure.message


def test_steering_reaches_the_agent_even_after_it_has_answered():
    given = in_stage(AGENT).after(*turn("Built."), message("steer"))

    assert given.step() == Record((MessagesDelivered(count=1),))
    assert given.recorded().step() == TakeTurn()


def test_a_question_is_answered_while_a_call_waits():
    assert in_stage(AGENT).after(*turn("", call(1)), asked(), message("question")).step() == AnswerQuestion()


def test_a_model_call_with_no_reply_is_abandoned():
    assert in_stage(AGENT).after(turn()[0]).step() == AbandonModelCall()


@pytest.mark.parametrize(
    ("earlier", "reason", "retry_after", "expected"),
    [
        (0, "provider_error", None, NOON + SECOND),
        (1, "provider_error", None, NOON + 2 * SECOND),
        (2, "provider_error", None, None),
        (0, "provider_rate_limited", 30, NOON + 30 * SECOND),
        (0, "provider_rate_limited", 10**9, NOON + attempts.LONGEST_WAIT),
        (2, "context_overflow", None, NOON),
        (0, "provider_not_configured", None, None),
    ],
)
def test_a_provider_is_tried_again_only_after_a_failure_that_may_pass(earlier, reason, retry_after, expected):
    assert attempts.retry_at([outage("main")] * earlier, reason, retry_after, Retry(), NOON) == expected


def test_a_fallback_serves_while_the_first_provider_backs_off():
    def choice(*failures, now=NOON):
        return attempts.choose(["main", "spare"], in_stage(AGENT).after(*failures).state.current.agent, now)

    soon = NOON + SECOND
    assert choice(outage("main", soon)) == "spare"
    assert choice(outage("main", soon), now=soon) == "main"
    assert choice(outage("main", soon), outage("spare")) == Wait("retry", soon)
    assert choice(outage("main"), outage("spare")).failure.reason == "provider_error"
