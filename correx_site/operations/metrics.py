"""`/metrics`. Every figure comes from the database, so any one process reports the whole installation."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from django.db.models import Count, Min
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from rest_framework.request import Request

from approvals_app import selectors as approvals
from events_app import keys, store
from events_app.common.actors import Principal
from events_app.common.web.api import ApiView, documented
from events_app.models import StoredEvent
from events_app.payloads.inference import InferenceCompleted, InferenceFailed
from events_app.payloads.tools import ToolCompleted, ToolFailed
from sessions_app import runners, selectors
from sessions_app.models import Status

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TIMED = [kind.type_name for kind in (InferenceCompleted, InferenceFailed, ToolCompleted, ToolFailed)]
_EVENTS_AT_ONCE = 20_000


class Metrics(ApiView):
    @documented(replies={200: "text/plain"})
    def get(self, request: Request) -> HttpResponse:
        """Figures for Prometheus. They cover every process, so scrape one."""
        registry = CollectorRegistry()
        registry.register(_Present(self.principal))
        registry.register(_latencies(str(keys.key_path())))
        return HttpResponse(
            generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8"
        )


@dataclass(eq=False)
class _Present(Collector):
    principal: Principal

    def collect(self) -> Iterator[Metric]:
        counts = selectors.count_by(selectors.sessions(self.principal), "status")
        sessions = GaugeMetricFamily("correx_sessions", "Sessions, by status.", labels=["status"])
        for status in Status.values:
            sessions.add_metric([status], counts.get(status, 0))
        yield sessions

        waiting = approvals.pending(self.principal).aggregate(count=Count("id"), since=Min("requested_at"))
        age = (timezone.now() - waiting["since"]).total_seconds() if waiting["since"] else 0
        yield GaugeMetricFamily(
            "correx_pending_approvals", "Requests that wait for a person.", waiting["count"]
        )
        yield GaugeMetricFamily("correx_oldest_pending_approval_seconds", "The oldest one's age, or 0.", age)

        in_queues = selectors.sessions(self.principal).filter(status=Status.QUEUED).exclude(waiting_for=None)
        queued = GaugeMetricFamily("correx_queued_calls", "Calls that wait for a limit.", labels=["queue"])
        for queue, count in selectors.count_by(in_queues, "waiting_for").items():
            queued.add_metric([queue], count)
        yield queued

        work = runners.statistics()
        yield GaugeMetricFamily("correx_queue_depth", "Sessions that wait for a worker.", work.queue_depth)
        yield GaugeMetricFamily("correx_live_workers", "Processes that run sessions.", work.live_workers)
        yield CounterMetricFamily("correx_events", "Events in the log.", store.last_id())


class _Latencies(Collector):
    """Folded from the log: the first scrape reads all of it, and each later one only what is new."""

    def __init__(self) -> None:
        self._cursor, self._lock = 0, threading.Lock()
        self._models, self._tools = (
            Histogram(
                f"correx_{kind}_call_seconds", text, [label, "outcome"], buckets=_BUCKETS, registry=None
            )
            for kind, label, text in (
                ("model", "provider", "How long each attempt at a model call took."),
                ("tool", "tool", "How long each tool call ran."),
            )
        )

    def collect(self) -> list[Metric]:
        with self._lock:
            self._catch_up()
            families = [*self._models.collect(), *self._tools.collect()]
        for family in families:
            # When this process first read a series says nothing about the installation.
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        return families

    def _catch_up(self) -> None:
        last = store.last_id()
        while self._cursor < last:
            until = min(self._cursor + _EVENTS_AT_ONCE, last)
            # Raw rows, since reading events would also fetch every result and reply that they refer to.
            timed = StoredEvent.objects.filter(type__in=_TIMED, id__gt=self._cursor, id__lte=until)
            for type_name, text in timed.exclude(salt=b"").values_list("type", "payload"):
                payload, (domain, _, outcome) = json.loads(text), type_name.partition(".")
                if domain == "inference":
                    self._models.labels(payload["provider"], outcome).observe(payload["latency_ms"] / 1000)
                elif receipt := payload["receipt"]:
                    self._tools.labels(payload["tool"], outcome).observe(receipt["duration_ms"] / 1000)
            self._cursor = until


@cache
def _latencies(installation: str) -> _Latencies:
    return _Latencies()
