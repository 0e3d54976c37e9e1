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
from events_app.payloads.tools import OutputKept
from sessions_app.hosted.context import tokens
from sessions_app.hosted.context.journal import Entry, Thought
from sessions_app.hosted.rules.state import Agent, Call, Counted, SessionState
from sessions_app.inference.base import Message

Changes = dict[str, Any]

_CALL_ENDED: Changes = {"open_intent": None, "model_call": None}
# Asked the very same thing again, a model tends to fail in the same way.
_ADVICE = {
    "reply_truncated": (
        "Your last reply was cut off, and nothing in it was run. If it was long, use smaller steps."
    ),
    "reply_empty": "Your last reply held no answer and no call. Go on with the task, or give your answer.",
}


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
    thought = None
    if started := state.model_call:
        agent, thought = _after_reply(agent, started, event), _thought(started, event)
    if event.calls:
        offered = tuple(tool["name"] for tool in state.model_call.tools) if state.model_call else ()
        agent = replace(agent, remark=event.text, thought=thought, offered=offered)
        run = replace(run, calls=tuple(map(Call.of, event.calls)), agent=agent)
    else:
        said = Message("assistant", event.text or "(no reply)")
        journal = agent.journal.adding(Entry.of(said, thought=thought))
        run = replace(run, agent=replace(agent, journal=journal, answer=event.text))
    return _CALL_ENDED | {"run": run, "calls_requested": state.calls_requested + len(event.calls)}


def _thought(started: InferenceStarted, event: InferenceCompleted) -> Thought | None:
    if event.reasoning is None or not event.reasoning.blocks:
        return None
    size = tokens.of_reasoning(event.reasoning, event.usage)
    return Thought(event.reasoning, event.provider, event.model, started.context.head, size)


def _after_reply(agent: Agent, started: InferenceStarted, event: InferenceCompleted) -> Agent:
    if event.reasoning and event.reasoning.bound and not event.reasoning.blocks:
        # Bound blocks form a chain that may lose its start but not a link, and masking took this one.
        agent = replace(agent, journal=agent.journal.without_bound_thoughts())
    if event.usage.estimated:
        return agent
    sent = started.context
    count = Counted(event.usage.input_tokens, sent.head, sent.entries, sent.parts.get("reasoning", 0))
    return replace(agent, counted={**agent.counted, (event.provider, event.model): count})


def inference_failed(state: SessionState, event: InferenceFailed) -> Changes:
    if event.purpose == "answer":
        return _CALL_ENDED | {"answer_failures": (*state.answer_failures, event)}
    agent = state.current.agent
    changes: Changes = {"failed_attempts": (*agent.failed_attempts, event)}
    if event.retry_at:
        changes["not_before"] = {**agent.not_before, event.provider: event.retry_at}
    if event.reason == "context_overflow" and state.model_call:
        size = sum(state.model_call.context.parts.values())
        size = min(size, event.fits or size)
        changes |= {"overflowed_at": {**agent.overflowed_at, event.provider: size}, "must_compact": True}
    if event.reason == "reasoning_rejected":
        changes["journal"] = agent.journal.keeping_thoughts(lambda each: each.provider != event.provider)
    if event.reason in _ADVICE and event.purpose == "turn":
        advice = Entry.of(Message("user", _ADVICE[event.reason]))
        if agent.journal.entries[-1:] != (advice,):
            changes["journal"] = agent.journal.adding(advice)
    setback = Failure.of(event.reason, f"{event.provider}: {event.message}")
    return _CALL_ENDED | _agent(state, **changes) | {"setback": setback}


def context_compacted(state: SessionState, event: ContextCompacted) -> Changes:
    agent = state.current.agent
    if event.method == "trim":
        journal = agent.journal.trimmed(event.entries, event.keep_tokens)
    else:
        journal = agent.journal.summarised(event.entries, agent.latest_summary)
    return _agent(state, journal=journal, tasks=state.tasks, counted={}, must_compact=False)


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


def output_kept(state: SessionState, event: OutputKept) -> Changes:
    return _agent(state, has_cut_output=True) if state.run else {}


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
