"""Limits that a session shares with its descendants."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from events_app.payloads.sessions import Budget
from workflows_app.hosted.definition import Limits


@dataclass(frozen=True)
class Spent:
    tokens: int = 0
    cost: float = 0
    turns: int = 0


def open_budget(owner: UUID, limits: Limits | None, now: datetime, spent: Spent) -> tuple[Budget, ...]:
    """The workflow's own budget, if it has one, on top of what is `spent` already."""
    if limits is None:
        return ()
    budget = Budget(
        owner=owner,
        tokens=limits.tokens and limits.tokens + spent.tokens,
        cost=limits.cost and limits.cost + spent.cost,
        turns=limits.turns and limits.turns + spent.turns,
        deadline=now + limits.time if limits.time else None,
    )
    return (budget,)


def exhausted(budget: Budget, spent: Spent, *, is_new_turn: bool) -> str | None:
    """Why no further model call may start, if none may."""
    if is_new_turn and budget.turns is not None and spent.turns >= budget.turns:
        return f"The budget of {budget.turns} turns is spent."
    if budget.tokens is not None and spent.tokens >= budget.tokens:
        return f"The budget of {budget.tokens} tokens is spent: {spent.tokens} were used."
    if budget.cost is not None and spent.cost >= budget.cost:
        return f"The budget of ${budget.cost:g} is spent: ${spent.cost:g} was used."
    return None
