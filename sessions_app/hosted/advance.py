"""The one job that runs a session: decide, append, perform the effect, append what happened."""

import logging
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from typing import assert_never
from uuid import UUID

from approvals_app.brake.state import NoLongerPaused, Paused
from approvals_app.history.errors import JudgeAgain
from events_app.common.errors import Conflict, CorrexError
from events_app.payloads.sessions import SessionSuspended
from events_app.payloads.workspaces import WorkspaceCheckedOut
from events_app.replay import Replay
from events_app.store import DATABASE_TROUBLE, Erased, SequenceTaken
from sessions_app import pauses, workspaces
from sessions_app.hosted import cancellation, family, model_calls, state_cache, tool_calls
from sessions_app.hosted.cancellation import Watch
from sessions_app.hosted.rules import failures, steps
from sessions_app.hosted.rules.decide import decide
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.writer import Writer
from sessions_app.tools.base import WorkspaceUnavailable
from workflows_app import versions
from workflows_app.hosted.definition import Workflow

logger = logging.getLogger(__name__)

_CALLING = (steps.GateCall, steps.TakeTurn, steps.AnswerQuestion)


class UnknownEventType(Conflict):
    code = "unknown_event_type"


def advance(session_id: UUID, *, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Do what `advancing` does, all on this thread."""
    pauses.finish(advancing(session_id, should_stop))


async def advancing(
    session_id: UUID, should_stop: Callable[[], bool], known: Replay[SessionState] | None = None
) -> None:
    """Run the session until it ends or must wait. The caller makes sure that only one of these runs for it.

    If this raises, the session still has work to do and the log holds all that happened.
    """
    with cancellation.watching(session_id) as watch, closing(watch.place):
        writer = Writer(known or state_cache.recall(session_id))
        if writer.state.origin.kind != "hosted" or writer.state.has_ended:
            return
        workflow = versions.load(writer.state.origin.workflow_hash)
        is_over = is_paused = False
        while not is_over:
            try:
                is_over = await _run(writer, workflow, watch, should_stop, is_paused=is_paused)
            except (Paused, NoLongerPaused, JudgeAgain) as refusal:
                # The log refused the commit, and `_run` has kept any result that was in it.
                is_paused = isinstance(refusal, Paused)
            except Erased:
                # It was cancelled and erased while a call ran, and that call's result must not be kept.
                return
        state_cache.remember(writer.committed)


async def _run(
    writer: Writer,
    workflow: Workflow,
    watch: Watch,
    should_stop: Callable[[], bool],
    *,
    is_paused: bool,
) -> bool:
    """Whether the job is over. It is not if another writer came first, and the session must decide again."""
    try:
        while not (writer.state.has_ended or should_stop()):
            if unknown := writer.state.unknown_type:
                raise UnknownEventType(
                    f"Session {writer.session_id} holds a newer release's {unknown} event."
                )
            watch.deadline = writer.state.deadline
            step = decide(writer.state, workflow, datetime.now(UTC))
            if is_paused and isinstance(step, _CALLING):
                writer.record(SessionSuspended(waiting_for="pause", until=writer.state.deadline))
                break
            if await _perform(step, writer, workflow, watch):
                break
        await writer.commit()
    except SequenceTaken:
        seen, intents = writer.committed.sequence, writer.committed.state.intents
        was_late = await writer.recover()
        if writer.committed.sequence == seen:
            # The log is shorter than this process remembers: the database was restored.
            raise
        # Either means that the session ended, or that a successor took over while this loop was frozen.
        return was_late or writer.state.intents > intents
    except (CorrexError, *DATABASE_TROUBLE):
        await writer.recover()
        raise
    except Exception as error:
        logger.exception("Session %s failed on a fault in Correx", writer.session_id)
        await writer.recover()
        if not writer.state.has_ended:
            family.end(writer, steps.fail("internal_error", f"{type(error).__name__}: {error}"))
            await writer.commit()
    return True


async def _perform(step: steps.Step, writer: Writer, workflow: Workflow, watch: Watch) -> bool:
    """Whether the session now waits."""
    following: steps.Step | None = None
    match step:
        case steps.Record():
            writer.record(*step.payloads)
            if step.commit:
                await writer.commit()
        case steps.Wait():
            suspended = SessionSuspended(waiting_for=step.waiting_for, until=_soonest(step, writer))
            if writer.state.suspended != suspended:
                writer.record(suspended)
            return True
        case steps.End():
            family.end(writer, step)
        case steps.CheckOut():
            await _check_out(writer)
        case steps.AskPeople():
            tool_calls.ask(writer, step)
        case steps.GateCall():
            await tool_calls.gate_and_run(writer, workflow, step, watch)
        case steps.TakeTurn():
            following = await model_calls.take_turn(writer, workflow, watch)
        case steps.AnswerQuestion():
            await model_calls.answer_question(writer, workflow, watch)
        case steps.AbandonModelCall():
            model_calls.abandon(writer)
        case steps.StartChildren():
            following = family.start_children(writer, workflow, step)
        case _:
            assert_never(step)
    if following is None:
        return False
    return await _perform(failures.routed(writer.state, workflow, following), writer, workflow, watch)


async def _check_out(writer: Writer) -> None:
    try:
        made = await pauses.blocking(workspaces.check_out, writer.state.origin.workspace, writer.session_id)
    except WorkspaceUnavailable as error:
        # No stage has begun, so no `on_error` applies.
        family.end(writer, steps.fail(error.code, error.message))
    else:
        writer.record(WorkspaceCheckedOut(workspace=made))
    await writer.commit()


def _soonest(wait: steps.Wait, writer: Writer) -> datetime | None:
    if wait.waiting_for == "children":
        # They share the session's deadline, and wake it as they end.
        return None
    return min(filter(None, (wait.until, writer.state.deadline)), default=None)
