"""The two open routes. They say whether each part works, and leave the reasons to `correx doctor`."""

from typing import Literal

from django.conf import settings
from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from correx_site.operations import health
from events_app.common.doctor import Finding
from events_app.common.web.api import OpenView, documented
from sessions_app.live.layer import check_redis

State = Literal["ok", "failing", "not_configured"]


class Liveness(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    """`degraded` still serves: Redis is down, the disk is nearly full, or no worker is alive."""

    status: Literal["ready", "degraded", "unavailable"]
    database: State
    disk: State
    key: State
    runner: State
    redis: State
    not_enforced: list[str] = Field(description="What nothing holds commands to here; see `correx doctor`.")


class Health(OpenView):
    @documented(replies={200: Liveness})
    def get(self, request: Request) -> Response:
        """Whether the process answers."""
        return Response(Liveness(status="ok"))


class Ready(OpenView):
    @documented(replies={200: Readiness, 503: Readiness})
    def get(self, request: Request) -> Response:
        """Whether this process should be sent traffic, and the state of each part."""
        database = health.database()
        # Without the database the other two could only wait for it again.
        key, runner = (health.key(), health.runner()) if database.ok else (database, database)
        redis = next(check_redis()) if settings.REDIS_URL else None
        disk = health.disk()
        serves = database.ok and health.can_commit() and key.ok and (runner.ok or not health.has_own_runner())
        whole = runner.ok and disk.ok and (redis is None or redis.ok)
        readiness = Readiness(
            status=("ready" if whole else "degraded") if serves else "unavailable",
            database=_state(database),
            disk=_state(disk),
            key=_state(key),
            runner=_state(runner),
            redis=_state(redis),
            not_enforced=health.not_enforced(),
        )
        return Response(readiness, status=200 if serves else 503)


def _state(finding: Finding | None) -> State:
    if finding is None:
        return "not_configured"
    return "ok" if finding.ok else "failing"
