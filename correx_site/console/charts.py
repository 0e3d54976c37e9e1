"""The overview's small charts, over the last two weeks. Days are in UTC."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from statistics import median
from typing import Any

from django.db.models import Count, DateField, Q, QuerySet, Sum
from django.db.models.functions import Cast

from approvals_app import selectors as approvals
from approvals_app.models import Status as RequestStatus
from correx_site.templatetags.console import dollars, span
from events_app import selectors as log
from events_app.common.actors import Principal
from sessions_app import selectors
from sessions_app.models import Session, Status

DAYS = 14
HEIGHT = 100
# Time to decision is taken from this many of the latest decisions.
MOST_DECISIONS = 2000
ENDINGS = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
_UNDECIDED = [status for status in RequestStatus.values if status not in ("approved", "rejected")]
_WAITS = (("Under 1 min", 60), ("1 to 10 min", 600), ("10 to 60 min", 3600), ("1 to 8 h", 8 * 3600))


@dataclass(frozen=True)
class Piece:
    tone: str
    top: float
    height: float


@dataclass(frozen=True)
class Column:
    day: date
    caption: str
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Bar:
    name: str
    count: int
    percent: float


@dataclass(frozen=True)
class Chart:
    headline: str
    note: str = ""
    columns: Sequence[Column] = ()
    bars: Sequence[Bar] = ()


def charts(principal: Principal, sessions: QuerySet[Session], now: datetime) -> dict[str, Chart | None]:
    """A chart with nothing to show is None."""
    days = [now.date() - timedelta(days=back) for back in reversed(range(DAYS))]
    since = datetime.combine(days[0], time.min, now.tzinfo)
    # Start times have no index, so the days are found by their events.
    before = log.last_id_before(since)
    recent = sessions.filter(started_event_id__gt=before).order_by()
    # Times are stored in UTC, and on SQLite `TruncDate` would call Python for every row.
    totals = recent.values(day=Cast("started_at", DateField())).annotate(
        **{status.value: Count("id", filter=Q(status=status)) for status in ENDINGS},
        nanodollars=Sum("cost_nanodollars"),
        tokens=Sum("input_tokens") + Sum("output_tokens"),
        unpriced=Sum("unpriced_calls"),
    )
    by_day: dict[date, Mapping[str, Any]] = {row["day"]: row for row in totals}
    layers = selectors.count_by(recent.filter(status=Status.FAILED), "failure_attribution")
    return {
        "outcomes": _outcomes({day: by_day.get(day, {}) for day in days}),
        "spend": _spend({day: by_day.get(day, {}) for day in days}),
        "failures": _failures({layer or "unknown": count for layer, count in layers.items()}),
        "decisions": _decisions(principal, before),
    }


def _outcomes(totals: Mapping[date, Mapping[str, int]]) -> Chart | None:
    counts = {day: {ending.value: row.get(ending, 0) for ending in ENDINGS} for day, row in totals.items()}
    overall = {ending.value: sum(row[ending] for row in counts.values()) for ending in ENDINGS}
    if not (ended := sum(overall.values())):
        return None

    def caption(row: Mapping[str, float]) -> str:
        return ", ".join(f"{count:,} {ending}" for ending, count in row.items())

    headline = f"{100 * overall[Status.COMPLETED] // ended}% completed"
    return Chart(headline, caption(overall), _columns(counts, caption))


def _spend(totals: Mapping[date, Mapping[str, int]]) -> Chart | None:
    nanodollars, tokens, unpriced = (
        int(sum(row.get(name, 0) for row in totals.values()))
        for name in ("nanodollars", "tokens", "unpriced")
    )
    if nanodollars:
        costs = {day: {"accent": int(row.get("nanodollars", 0)) / 1e9} for day, row in totals.items()}
        note = f"{tokens:,} tokens" + f"; {unpriced:,} model calls have no known price" * bool(unpriced)
        return Chart(dollars(nanodollars / 1e9), note, _columns(costs, lambda row: dollars(row["accent"])))
    if not tokens:
        return None
    counts = {day: {"accent": int(row.get("tokens", 0))} for day, row in totals.items()}
    columns = _columns(counts, lambda row: f"{row['accent']:,} tokens")
    return Chart(f"{tokens:,} tokens", "No price is known for them" if unpriced else "At no cost", columns)


def _failures(layers: Mapping[str, int]) -> Chart | None:
    if not layers:
        return None
    ranked = dict(sorted(layers.items(), key=lambda layer: (-layer[1], layer[0])))
    return Chart(f"{sum(layers.values()):,} failed", bars=_bars(ranked))


def _decisions(principal: Principal, after: int) -> Chart | None:
    # Asked for the two statuses that are wanted, SQLite would take their index and sort every decision.
    decided = (
        approvals.requests(principal).filter(requested_event_id__gt=after).exclude(status__in=_UNDECIDED)
    )
    times = decided.order_by("-requested_event_id").values_list("requested_at", "resolved_at")[
        :MOST_DECISIONS
    ]
    waits = [(resolved - requested).total_seconds() for requested, resolved in times if resolved]
    if not waits:
        return None
    counts = dict.fromkeys([*dict(_WAITS), "Longer"], 0)
    for wait in waits:
        counts[next((name for name, limit in _WAITS if wait < limit), "Longer")] += 1
    note = f"the median of the last {len(waits):,}" if len(waits) > 1 else "one decision"
    return Chart(span(max(median(waits), 0)), note, bars=_bars(counts))


def _columns(
    amounts: Mapping[date, Mapping[str, float]], caption: Callable[[Mapping[str, float]], str]
) -> list[Column]:
    scale = HEIGHT / max(sum(row.values()) for row in amounts.values())
    columns = []
    for day, row in amounts.items():
        top, pieces = float(HEIGHT), []
        for tone, amount in row.items():
            top -= amount * scale
            pieces += [Piece(tone, round(top, 2), round(amount * scale, 2))] * bool(amount)
        columns.append(Column(day, caption(row), tuple(pieces)))
    return columns


def _bars(counts: Mapping[str, int]) -> list[Bar]:
    return [Bar(name, count, round(100 * count / max(counts.values()), 1)) for name, count in counts.items()]
