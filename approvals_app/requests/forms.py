"""The values that an approval stage asks its approvers for."""

from collections.abc import Sequence

from approvals_app.errors import InvalidDecision
from approvals_app.replies import VoteReply
from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.approvals import FormField
from workflows_app.hosted.inputs import completed


def schemas(form: Sequence[FormField]) -> dict[str, JsonObject]:
    return {field.name: field.json_schema for field in form}


def filled_in(form: Sequence[FormField], given: JsonObject | None) -> JsonObject:
    """The values as the log will hold them, so that two people who mean the same are seen to agree."""
    if given and not form:
        raise InvalidDecision("This request has no fields.")
    values, problems = completed(schemas(form), given or {}, "a field")
    if problems:
        raise InvalidDecision(f"The form is not filled in as it asks: {'; '.join(problems)}.")
    return dict(masking.clean(values))


def proposed(votes: Sequence[VoteReply]) -> JsonObject:
    """The latest values that anyone has approved, which the next person is offered."""
    return next((vote.fields for vote in reversed(votes) if vote.fields), {})
