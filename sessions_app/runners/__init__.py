"""What advances sessions: threads beside SQLite, or Procrastinate workers on PostgreSQL."""

from uuid import UUID

from django.apps import apps

from sessions_app.runners.base import Runner, Statistics

__all__ = ["Runner", "Statistics", "is_cluster", "start", "statistics"]


def is_cluster() -> bool:
    return apps.is_installed("procrastinate.contrib.django")


def start(*, only: UUID | None = None, concurrency: int | None = None) -> Runner:
    """With `only`, see that one session and its descendants advance, whether or not a server runs."""
    if not is_cluster():
        from sessions_app.runners.embedded import EmbeddedRunner

        return EmbeddedRunner(only=only)
    from sessions_app.runners.cluster.runner import ClusterRunner, StandbyRunner

    return StandbyRunner() if only else ClusterRunner(concurrency=concurrency)


def statistics() -> Statistics:
    if is_cluster():
        from sessions_app.runners.cluster import jobs

        return jobs.statistics()
    from sessions_app.runners import embedded

    return embedded.statistics()
