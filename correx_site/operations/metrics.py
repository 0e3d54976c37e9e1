"""`/metrics`. Every figure comes from the database, so any one process reports the whole installation."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from django.db.models import Count, Min
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample
from rest_framework.request import Request

from approvals_app import selectors as approvals
from events_app import audiences, keys, store
from events_app.common.actors import Principal
from events_app.common.web.api import ApiView, documented
from events_app.models import StoredEvent
from events_app.payloads.inference import InferenceCompleted, InferenceFailed
from events_app.payloads.teams import SessionsRestricted
from events_app.payloads.tools import ToolCompleted, ToolFailed
from sessions_app import runners, selectors
from sessions_app.models import Status

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TIMED = [kind.type_name for kind in (InferenceCompleted, InferenceFailed, ToolCompleted, ToolFailed)]
_EVENTS_AT_ONCE = 20_000


class Metrics(ApiView):
    @documented(replies={200: "text/plain"})
    def get(self, request: Request) -> HttpResponse:
        """Figures for Prometheus, of what the caller may see. They cover every process, so scrape one."""
        registry = CollectorRegistry()
        registry.register(_Present(self.principal))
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
        yield from _latencies(str(keys.key_path())).seen_by(self.principal)


class _Latencies:
    """Folded from the log: the first scrape reads all of it, and each later one only what is new."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start_over()

    def _start_over(self) -> None:
        self._cursor = 0
        self._models, self._tools = (
            Histogram(
                f"correx_{kind}_call_seconds",
                text,
                [label, "outcome", "audience"],
                buckets=_BUCKETS,
                registry=None,
            )
            for kind, label, text in (
                ("model", "provider", "How long each attempt at a model call took."),
                ("tool", "tool", "How long each tool call ran."),
            )
        )

    def seen_by(self, principal: Principal) -> list[Metric]:
        with self._lock:
            self._catch_up()
            families = [*self._models.collect(), *self._tools.collect()]
        for family in families:
            sums: dict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
            for sample in family.samples:
                labels = dict(sample.labels)
                # When this process first read a series says nothing about the installation.
                if audiences.sees(principal, labels.pop("audience")) and not sample.name.endswith("_created"):
                    sums[sample.name, tuple(labels.items())] += sample.value
            family.samples = [Sample(name, dict(labels), total) for (name, labels), total in sums.items()]
        return families

    def _catch_up(self) -> None:
        last = store.last_id()
        if StoredEvent.objects.filter(type=SessionsRestricted.type_name, id__gt=self._cursor).exists():
            self._start_over()
        while self._cursor < last:
            until = min(self._cursor + _EVENTS_AT_ONCE, last)
            # Raw rows, since reading events would also fetch every result and reply that they refer to.
            timed = StoredEvent.objects.filter(type__in=_TIMED, id__gt=self._cursor, id__lte=until)
            rows = list(timed.exclude(salt=b"").values_list("type", "payload", "session_id"))
            audience_of = audiences.of_streams({session_id for _, _, session_id in rows})
            for type_name, text, session_id in rows:
                payload, (domain, _, outcome) = json.loads(text), type_name.partition(".")
                if domain == "inference":
                    series = self._models.labels(payload["provider"], outcome, audience_of[session_id])
                    series.observe(payload["latency_ms"] / 1000)
                elif receipt := payload["receipt"]:
                    series = self._tools.labels(payload["tool"], outcome, audience_of[session_id])
                    series.observe(receipt["duration_ms"] / 1000)
            self._cursor = until


@cache
def _latencies(installation: str) -> _Latencies:
    return _Latencies()
