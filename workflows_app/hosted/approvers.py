"""The keys by which an approval stage, or a rule of the policy, says who decides."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from events_app.common.actors import GroupName
from events_app.common.config.toml import Table, as_list
from events_app.common.durations import Duration, format_duration

MAX_GROUPS = 50


# An empty list is refused, since it could be meant as nobody and would work as anybody.
Groups = Annotated[
    tuple[GroupName, ...],
    BeforeValidator(as_list),
    Field(min_length=1, max_length=MAX_GROUPS),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]


class Escalate(Table):
    """More groups that may decide once a request has waited."""

    after: Duration
    """How long it waits first."""
    to: Groups
    """The groups that may then decide as well, and are told."""


class NamesApprovers(Table):
    approvers: Groups = ()
    """The groups that decide. By default any approver does."""
    escalate: Escalate | None = None
    """More groups that may decide once the request has waited."""

    def check_escalates_within(self, timeout: timedelta) -> None:
        if self.escalate and self.escalate.after >= timeout:
            limit = format_duration(timeout)
            raise ValueError(
                f"escalate.after must be shorter than the timeout of {limit}, or it never happens"
            )
