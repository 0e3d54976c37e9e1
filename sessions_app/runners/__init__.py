"""What advances sessions: threads beside SQLite, or Procrastinate workers on PostgreSQL."""

from uuid import UUID

from sessions_app.runners import embedded
from sessions_app.runners.base import Runner, Statistics

__all__ = ["Runner", "Statistics", "start", "statistics"]


def start(*, only: UUID | None = None, concurrency: int | None = None) -> Runner:
    """With `only`, see that one session and its descendants advance, whether or not a server runs."""
    return embedded.EmbeddedRunner(only=only, concurrency=concurrency)


def statistics() -> Statistics:
    return embedded.statistics()
