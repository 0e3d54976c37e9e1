"""Making one attempt at a model call, and recording it."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime

from events_app.common import masking
from events_app.payloads import Payload
from events_app.payloads.chat import MessageAnswered
from events_app.payloads.inference import (
    ContextCompacted,
    InferenceCompleted,
    InferenceFailed,
    InferenceStarted,
    Reasoning,
    Usage,
)
from events_app.payloads.sessions import Failure
from sessions_app.hosted import queues, spending
from sessions_app.hosted.cancellation import Interrupted, Watch
from sessions_app.hosted.context import tokens, truncation
from sessions_app.hosted.context.pack import Packed, pack
from sessions_app.hosted.rules import attempts, budgets, turns
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, Wait, fail
from sessions_app.hosted.state_cache import root_of
from sessions_app.hosted.writer import Writer
from sessions_app.inference import registry as providers
from sessions_app.inference.base import Message, Provider, ProviderError, Reply
from sessions_app.inference.context_size import served_context
from sessions_app.live import deltas
from sessions_app.tools import registry as tools
from sessions_app.tools.base import ToolError
from workflows_app.hosted.definition import AgentStage, Retry, Workflow

_ONE_ATTEMPT = Retry(attempts=1)
# The provider had begun to answer, so the attempt is paid for.
_BILLED_FAILURES = ("reply_truncated", "reply_invalid", "cancelled", "interrupted")


async def take_turn(writer: Writer, workflow: Workflow, watch: Watch) -> Wait | End | None:
    state = writer.state
    stage = workflow.stages[state.current.started.stage]
    assert isinstance(stage, AgentStage)
    try:
        chain = {provider.name: provider for provider in providers.route(stage.provider)}
        specs = tools.specs([*stage.tools, *["read_output"] * state.current.agent.has_cut_output])
    except ProviderError as error:
        return fail(error.reason, str(error))
    except ToolError as error:
        return fail(error.code, error.message)
    chosen = attempts.choose(list(chain), state.current.agent, datetime.now(UTC))
    if not isinstance(chosen, str):
        return chosen
    provider = chain[chosen]
    if not await watch.is_its_turn(writer, queues.of_provider(chosen), provider.concurrency):
        return None
    served = await served_context(provider.name)
    why_small = truncation.smaller_context(served) if served and served < provider.context_tokens else ""
    prepared = turns.prepare(state, turns.window_of(provider, served), specs, why_small=why_small)
    if isinstance(prepared, End):
        return prepared
    if isinstance(prepared, ContextCompacted):
        writer.record(prepared)
        return None
    if refusal := await _commit_intent(writer, provider, prepared, state.current.agent.failed_attempts):
        return End(refusal)
    await _call(writer, provider, prepared, stage.retry, watch)
    return None


async def answer_question(writer: Writer, workflow: Workflow, watch: Watch) -> None:
    """Each provider gets one attempt, and no failure here touches the session."""
    # The request shows the tickets. One that is due must come first, or the request could not be rebuilt.
    writer.record()
    state = writer.state
    stage = workflow.stages[state.stage or workflow.start]
    try:
        chain = providers.route(stage.provider if isinstance(stage, AgentStage) else None)
    except ProviderError as error:
        writer.record(MessageAnswered(text=str(error), answered=False))
        return
    tried = {failure.provider for failure in state.answer_failures}
    provider = next((provider for provider in chain if provider.name not in tried), None)
    if provider is None:
        writer.record(MessageAnswered(text=state.answer_failures[-1].message, answered=False))
        return
    if not await watch.is_its_turn(writer, queues.of_provider(provider.name), provider.concurrency):
        return
    served = await served_context(provider.name)
    packed = pack(state, "answer", turns.window_of(provider, served))
    if refusal := await _commit_intent(writer, provider, packed, state.answer_failures):
        writer.record(MessageAnswered(text=refusal.message, answered=False))
        return
    await _call(writer, provider, packed, _ONE_ATTEMPT, watch)


def abandon(writer: Writer) -> None:
    started = writer.state.model_call
    assert started is not None
    try:
        provider = providers.route(started.provider)[0]
    except ProviderError:
        provider = None
    message = "The worker stopped during the call."
    writer.record(_failed(writer.state, provider, "interrupted", message, _ONE_ATTEMPT))


async def _commit_intent(
    writer: Writer, provider: Provider, packed: Packed, failed_before: Sequence[InferenceFailed]
) -> Failure | None:
    """Commit the start of the call, or return the failure if a budget forbids it."""
    request, state = packed.request, writer.state
    started = InferenceStarted(
        purpose=packed.purpose,
        attempt=1 + sum(failure.purpose == packed.purpose for failure in failed_before),
        provider=provider.name,
        vendor=provider.vendor,
        model=provider.model,
        max_output_tokens=request.max_output_tokens,
        tools=request.tools,
        context=packed.record,
    )
    metered = [budget for budget in state.budgets if budget.tokens or budget.cost or budget.turns]
    if not metered:
        writer.record(started)
        await writer.commit()
        return None
    if any(budget.cost for budget in metered) and provider.cost_of(Usage(input_tokens=1)) is None:
        return Failure.of(
            "price_unknown", f"A budget in money needs a price for {provider.name} in the config."
        )
    is_new_turn = started.purpose == "turn" and started.attempt == 1
    # Under the log's lock, because relatives spend from the same budgets.
    with writer.committing():
        for budget in metered:
            spent = spending.spent_by(budget.owner, root_id=root_of(writer.session_id, state))
            if reason := budgets.exhausted(budget, spent, is_new_turn=is_new_turn):
                return Failure.of("budget_exhausted", reason)
        writer.record(started)
    return None


async def _call(writer: Writer, provider: Provider, packed: Packed, retry: Retry, watch: Watch) -> None:
    state, began = writer.state, time.monotonic()
    showing = deltas.writer(writer.session_id, after=writer.committed.last_event_id or 0)
    try:
        with nullcontext(lambda text: None) if packed.purpose == "summary" else showing as on_text:
            reply = await watch.on_loop(provider.reply(packed.request, on_text=on_text))
    except Interrupted:
        failed = _failed(state, provider, "cancelled", "The call was cancelled.", retry)
    except ProviderError as error:
        failed = _failed(state, provider, error.reason, str(error), retry, error.retry_after, error.usage)
    else:
        # Ollama tells a model's context only once a call has loaded the model.
        served = await served_context(provider.name)
        if (unusable := _unusable(state, provider, packed, reply, retry, served)) is None:
            writer.record_result(_completed(state, provider, packed, reply, _milliseconds_since(began)))
            return
        failed = unusable
    finally:
        watch.place.close()
    writer.record_result([failed.model_copy(update={"latency_ms": _milliseconds_since(began)})])


def _unusable(
    state: SessionState, provider: Provider, packed: Packed, reply: Reply, retry: Retry, served: int | None
) -> InferenceFailed | None:
    """The failure, if a whole reply answers only part of the request, or says nothing."""
    usage = _usage(packed, reply)
    cut = truncation.by_size(packed, reply.usage, served) if served else None
    counted = state.run.agent.counted if state.run else {}
    if cut := cut or truncation.by_usage(packed, reply.usage, counted.get((provider.name, provider.model))):
        failed = _failed(state, provider, "context_overflow", cut.message, retry, usage=usage)
        return failed.model_copy(update={"fits": cut.fits})
    if reply.text.strip() or (reply.calls and packed.purpose == "turn"):
        return None
    message = "The reply holds only reasoning." if reply.reasoning else "The reply is empty."
    return _failed(state, provider, "reply_empty", message, retry, usage=usage)


def _usage(packed: Packed, reply: Reply) -> Usage:
    if reply.usage:
        return reply.usage
    written = Message(
        "assistant", reply.text + (reply.reasoning.text if reply.reasoning else ""), reply.calls
    )
    return Usage(input_tokens=packed.tokens, output_tokens=tokens.of_message(written), estimated=True)


def _storable_reasoning(reply: Reply) -> Reasoning | None:
    """The reasoning, without its blocks if they are bound to a reply that masking is about to alter."""
    reasoning = reply.reasoning
    if reasoning is None or not (reasoning.text or reasoning.blocks):
        return None
    signed = [reasoning.blocks, reply.text, [call.arguments for call in reply.calls]]
    if reasoning.bound and masking.clean(signed) != signed:
        return reasoning.model_copy(update={"blocks": ()})
    return reasoning


def _completed(
    state: SessionState, provider: Provider, packed: Packed, reply: Reply, latency_ms: int
) -> list[Payload]:
    completed = InferenceCompleted(
        purpose=packed.purpose,
        provider=provider.name,
        model=provider.model,
        text=reply.text,
        reasoning=_storable_reasoning(reply),
        calls=turns.requested_calls(state, reply.calls) if packed.purpose == "turn" else (),
        finish_reason=reply.finish_reason,
        usage=_priced(_usage(packed, reply), provider),
        latency_ms=latency_ms,
    )
    if packed.purpose == "answer":
        warning = "\n\n[The token limit cut this answer short.]" if reply.is_cut else ""
        return [completed, MessageAnswered(text=reply.text + warning)]
    if packed.purpose == "summary":
        before = state.current.agent.journal.tokens
        return [
            completed,
            ContextCompacted(method="summary", entries=packed.record.entries, tokens_before=before),
        ]
    return [completed]


def _failed(
    state: SessionState,
    provider: Provider | None,
    reason: str,
    message: str,
    retry: Retry,
    retry_after: float | None = None,
    usage: Usage | None = None,
) -> InferenceFailed:
    started = state.model_call
    assert started is not None
    if usage is None and reason in _BILLED_FAILURES:
        usage = Usage(input_tokens=sum(started.context.parts.values()), estimated=True)
    retry_at = None
    if started.purpose != "answer":
        earlier = [
            failed for failed in state.current.agent.failed_attempts if failed.provider == started.provider
        ]
        retry_at = attempts.retry_at(earlier, reason, retry_after, retry, datetime.now(UTC))
    return InferenceFailed(
        purpose=started.purpose,
        provider=started.provider,
        reason=reason,
        message=message,
        retry_at=retry_at,
        usage=_priced(usage, provider) if usage and provider else usage,
    )


def _priced(usage: Usage, provider: Provider) -> Usage:
    return usage.model_copy(update={"cost": provider.cost_of(usage)})


def _milliseconds_since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)
