"""Showing what an erasure would take, and making it."""

from collections.abc import Sequence
from typing import Annotated
from uuid import UUID

from pydantic import Field, StringConstraints

from approvals_app.errors import CannotApprove
from approvals_app.models import Grant
from events_app import installation, store
from events_app.audit.progress import Progress, unwatched
from events_app.common.actors import Actor, Principal, Role
from events_app.common.web.parsing import Body
from events_app.envelope import SYSTEM_STREAM
from events_app.models import Cleanup
from events_app.payloads.grants import GrantRevoked
from events_app.store import erasing
from sessions_app.erasure import cleanup, selection, unborn
from sessions_app.erasure.plan import Plan, draw_up
from sessions_app.erasure.replies import ErasureReply, describe

MAX_REASON = 500


class EraseRequest(Body):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_REASON)] = (
        Field(description="It stays in the log for good, so it must not repeat what is erased.")
    )


def require_eraser(principal: Principal) -> None:
    principal.require(Role.ADMIN)
    if not principal.can_approve:
        raise CannotApprove


def preview(principal: Principal, ids: Sequence[UUID], progress: Progress = unwatched) -> ErasureReply:
    require_eraser(principal)
    return describe(draw_up(selection.select(ids), progress), erased=False)


def erase(
    principal: Principal, ids: Sequence[UUID], request: EraseRequest, progress: Progress = unwatched
) -> ErasureReply:
    """Erase all of these or none. Erasing again only finishes what may be left of the first time."""
    require_eraser(principal)
    # One erasure at a time, or two could each leave an artifact for the other to keep.
    with installation.one_process_at_a_time("erasure"):
        plan = draw_up(selection.select(ids), progress)
        commit(plan, reason=request.reason, actor=principal.actor)
        unfinished = [*unborn.remove_abandoned(), *cleanup.finish(Cleanup.objects.all())]
        return describe(plan, erased=True, unfinished=unfinished)


def commit(plan: Plan, *, reason: str, actor: Actor) -> None:
    """The caller holds the erasure lock, and finishes the cleanup afterwards."""
    with store.writing():
        # Any of them may have been resumed, or joined, since the plan was drawn up.
        selection.select(target.id for target in plan.targets)
        for grant in plan.grants:
            if Grant.objects.get(id=grant.id).status == "active":
                ended = GrantRevoked(grant_id=grant.id, reason="The session that it was made in was erased.")
                store.append(
                    SYSTEM_STREAM, [ended], actor=actor, after=None, caused_by=grant.created_event_id
                )
        for stream_id, summary in plan.summaries.items():
            after = None if stream_id == SYSTEM_STREAM else summary[-1].sequence
            erasing.erase(stream_id, summary, reason=reason, actor=actor, after=after)
        plan.sharing.catch_up()
        erasing.release_artifacts(
            {address: plan.sharing.heirs.get(address) for address in plan.sharing.addresses}
        )
        cleanup.schedule(plan.files.doomed, vacuum=bool(plan.summaries))
