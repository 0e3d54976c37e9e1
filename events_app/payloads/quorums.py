"""Whose approval a rule or a stage wants."""

from datetime import datetime

from events_app.common.values import Value


class Escalation(Value):
    """More groups that may decide once a request has waited this long."""

    to: tuple[str, ...]
    after_seconds: float
    # A verdict has no time yet. A request's terms do.
    at: datetime | None = None
    has_passed: bool = False


class Quorum(Value):
    """So many people from these groups. With no groups, the rule only escalates."""

    groups: tuple[str, ...] = ()
    approvals: int = 1
    rule: str = ""
    escalation: Escalation | None = None

    @property
    def deciders(self) -> tuple[str, ...]:
        return self.eventual_deciders if self.escalation and self.escalation.has_passed else self.groups

    @property
    def eventual_deciders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.groups, *(self.escalation.to if self.escalation else ()))))
