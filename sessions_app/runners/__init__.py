"""What advances sessions: threads beside SQLite, or Procrastinate workers on PostgreSQL."""

import resource
from contextlib import suppress
from uuid import UUID

from django.apps import apps

from sessions_app.runners.base import Runner, Statistics

__all__ = ["Runner", "Statistics", "is_cluster", "start", "statistics"]


def is_cluster() -> bool:
    return apps.is_installed("procrastinate.contrib.django")


def start(*, only: UUID | None = None, concurrency: int | None = None) -> Runner:
    """With `only`, see that one session and its descendants advance, whether or not a server runs."""
    _allow_many_open_files()
    if not is_cluster():
        from sessions_app.runners.embedded import EmbeddedRunner

        return EmbeddedRunner(only=only)
    from sessions_app.runners.cluster.runner import ClusterRunner, StandbyRunner

    return StandbyRunner() if only else ClusterRunner(concurrency=concurrency)


def _allow_many_open_files() -> None:
    """Each model call and command holds descriptors, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def statistics() -> Statistics:
    if is_cluster():
        from sessions_app.runners.cluster import jobs

        return jobs.statistics()
    from sessions_app.runners import embedded

    return embedded.statistics()
