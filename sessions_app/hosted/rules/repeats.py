"""A call that has run before asks first, and says when it ran and what it gave.

The caller finds the run with `earlier_runs`, and passes it to `asking_first`.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from events_app import canonical
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Assessment, ProposedCall
from events_app.payloads.tools import ToolCompleted, ToolFailed


@dataclass(frozen=True)
class EarlierRun:
    session_id: UUID
    at: datetime
    # None if the call was interrupted.
    outcome: ToolCompleted | ToolFailed | None
    event_id: int = 0
    # Its arguments are gone, so it can only be supposed to be the same call.
    is_erased: bool = False
    # Its session is kept from some who can read this one, so what it gave is not told.
    is_private: bool = False


def asking_first(
    call: ProposedCall, assessment: Assessment, earlier: EarlierRun
) -> tuple[ProposedCall, Assessment]:
    """Overrule any rule or grant that allows the repeat. A denial or a quorum stands."""
    verdict = assessment.verdict
    if verdict.action == "deny":
        return call, assessment
    when = f"{earlier.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    warning = f"This call already ran at {when}, in session {earlier.session_id}, and {_what_came(earlier)}."
    if earlier.is_erased:
        warning = f"This call may have run at {when}, in session {earlier.session_id}, which has been erased."
    asking = {"reason": f"{warning} {verdict.reason}"}
    if verdict.action == "allow":
        asking = {"reason": warning, "action": "ask"}
    marked = {"summary": f"Again: {call.summary}", "must_ask": f"{warning} {call.must_ask}".strip()}
    verdict = verdict.model_copy(update=asking | {"grant_id": None})
    return call.model_copy(update=marked), assessment.model_copy(update={"verdict": verdict})


def knowing_of(assessment: Assessment, earlier: EarlierRun) -> Assessment:
    """Bind an approval to this run too, so that one given before a sibling made the call is asked again."""
    return assessment.model_copy(update={"digest": canonical.digest([assessment.digest, earlier.event_id])})


def _what_came(earlier: EarlierRun) -> str:
    if earlier.is_private:
        return "only that session's team can see what it gave"
    match earlier.outcome:
        case ToolCompleted(result=result):
            return f"gave {quoted(canonical.dumps(result))}"
        case ToolFailed(message=message):
            return f"failed with {quoted(message)}, perhaps after taking effect"
        case _:
            return "was interrupted or is still running, so it may or may not have taken effect"
