"""The part of the fold that follows model calls and an agent's journal."""

from dataclasses import replace
from typing import Any

from events_app.payloads.chat import MessagesDelivered
from events_app.payloads.inference import (
    ContextCompacted,
    InferenceCompleted,
    InferenceFailed,
    InferenceStarted,
)
from events_app.payloads.sessions import Failure
from events_app.payloads.stages import OutputRefused
from sessions_app.hosted.context.journal import Entry
from sessions_app.hosted.rules.state import Call, SessionState
from sessions_app.inference.base import Message

Changes = dict[str, Any]

_CALL_ENDED: Changes = {"open_intent": None, "model_call": None}
_CUT_OFF = Entry.of(
    Message(
        "user", "Your last reply was cut off, and nothing in it was run. If it was long, use smaller steps."
    )
)


def inference_started(state: SessionState, event: InferenceStarted) -> Changes:
    return {"model_call": event, "intents": state.intents + 1, "open_intent": state.intents + 1}


def inference_completed(state: SessionState, event: InferenceCompleted) -> Changes:
    if event.purpose == "answer":
        return _CALL_ENDED
    if event.purpose == "summary":
        agent = state.current.agent
        # The turn that needed the room is still to be taken, so its attempts still count.
        of_turn = tuple(failed for failed in agent.failed_attempts if failed.purpose == "turn")
        summary = event.text.strip() or agent.journal.summary
        return _CALL_ENDED | _agent(state, latest_summary=summary, failed_attempts=of_turn)
    run = state.current
    agent = replace(run.agent, turns=run.agent.turns + 1, failed_attempts=(), must_compact=False)
    if event.calls:
        offered = tuple(tool["name"] for tool in state.model_call.tools) if state.model_call else ()
        agent = replace(agent, remark=event.text, offered=offered)
        run = replace(run, calls=tuple(map(Call.of, event.calls)), agent=agent)
    else:
        journal = agent.journal.adding(Entry.of(Message("assistant", event.text or "(no reply)")))
        run = replace(run, agent=replace(agent, journal=journal, answer=event.text))
    return _CALL_ENDED | {"run": run, "calls_requested": state.calls_requested + len(event.calls)}


def inference_failed(state: SessionState, event: InferenceFailed) -> Changes:
    if event.purpose == "answer":
        return _CALL_ENDED | {"answer_failures": (*state.answer_failures, event)}
    agent = state.current.agent
    changes: Changes = {"failed_attempts": (*agent.failed_attempts, event)}
    if event.retry_at:
        changes["not_before"] = {**agent.not_before, event.provider: event.retry_at}
    if event.reason == "context_overflow" and state.model_call:
        size = sum(state.model_call.context.parts.values())
        changes |= {"overflowed_at": {**agent.overflowed_at, event.provider: size}, "must_compact": True}
    was_told = agent.journal.entries[-1:] == (_CUT_OFF,)
    if event.reason == "reply_truncated" and event.purpose == "turn" and not was_told:
        changes["journal"] = agent.journal.adding(_CUT_OFF)
    setback = Failure.of(event.reason, f"{event.provider}: {event.message}")
    return _CALL_ENDED | _agent(state, **changes) | {"setback": setback}


def context_compacted(state: SessionState, event: ContextCompacted) -> Changes:
    agent = state.current.agent
    if event.method == "trim":
        journal = agent.journal.trimmed(event.entries, event.keep_tokens)
    else:
        journal = agent.journal.summarised(event.entries, agent.latest_summary)
    return _agent(state, journal=journal, must_compact=False)


def output_refused(state: SessionState, event: OutputRefused) -> Changes:
    agent = state.current.agent
    reasons = "\n".join(f"- {reason}" for reason in event.reasons)
    complaint = Message("user", f"Your answer was not accepted:\n{reasons}\nReply with a corrected answer.")
    return {"setback": Failure.of("output_invalid", "; ".join(event.reasons))} | _agent(
        state,
        journal=agent.journal.adding(Entry.of(complaint)),
        answer=None,
        refusals=agent.refusals + 1,
        refusal_reasons=event.reasons,
    )


def messages_delivered(state: SessionState, event: MessagesDelivered) -> Changes:
    journal = state.current.agent.journal
    for message in state.steering[: event.count]:
        said = f"{message.sender} says: {message.text}"
        journal = journal.adding(Entry.of(Message("user", said), notes=(said,)))
    return {"steering": state.steering[event.count :]} | _agent(
        state, journal=journal, answer=None, repeats={}
    )


def _agent(state: SessionState, **changes: Any) -> Changes:
    run = state.current
    return {"run": replace(run, agent=replace(run.agent, **changes))}
