"""What agents say that they spent. Correx cannot check it, so it stays apart from hosted sessions' usage."""

from collections.abc import Sequence
from datetime import datetime

from events_app.canonical import timestamp
from events_app.common.values import JsonObject
from events_app.payloads.guided import UsageRecorded
from sessions_app.guided.arguments import RecordUsage
from sessions_app.guided.calls import GuidedCall, Reply, as_text, given
from sessions_app.guided.state import State, Usage

_SUMMED = ("input_tokens", "output_tokens", "total_tokens", "subagent_tokens")
_LARGEST = 2**53


def record_usage(call: GuidedCall, asked: RecordUsage) -> Reply:
    recorded = UsageRecorded(
        activity=asked.activity, usage=asked.usage, basis=asked.basis, agent_id=asked.agent_id
    )
    body = {
        "status": "recorded",
        "activity": asked.activity,
        "session_index": call.state.index,
        "usage_events": call.state.usage.size + 1,
        "message": "Recorded." if asked.basis else "Recorded. With no basis it is left out of the totals.",
    }
    return Reply(as_text(body), [recorded])


def totals(rows: Sequence[Usage]) -> JsonObject:
    sums: JsonObject = {}
    for row in rows:
        for name in _SUMMED if row.report.basis == "delta" else ():
            figure = row.report.usage.get(name)
            if isinstance(figure, int | float) and not isinstance(figure, bool) and abs(figure) < _LARGEST:
                sums[name] = sums.get(name, 0) + figure
    return sums


def report(state: State, agent_id: str | None) -> JsonObject:
    rows = [row for row in state.usage.items() if agent_id in (None, row.report.agent_id)]
    entered, left = dict[str, datetime](), dict[str, datetime]()
    for entry in state.history.items():
        if entry.type == "activity_entered":
            entered.setdefault(entry.activity, entry.at)
        elif entry.type == "activity_exited":
            left[entry.activity] = entry.at
    wall_clock = {name: _milliseconds(entered[name], at) for name, at in left.items()}
    covered = {row.report.activity for row in rows}
    return given(
        rows=[
            given(
                activity=row.report.activity,
                timestamp=timestamp(row.at),
                usage=row.report.usage,
                basis=row.report.basis or "unstated",
                agentId=row.report.agent_id,
                wall_clock_ms=wall_clock.get(row.report.activity),
            )
            for row in rows
        ],
        totals=totals(rows),
        cumulative_latest_by_agent={
            row.report.agent_id or "unattributed": row.report.usage
            for row in rows
            if row.report.basis == "cumulative"
        },
        unstated_basis=sum(row.report.basis is None for row in rows),
        elapsed_ms=_milliseconds(min(entered.values()), max(left.values())) if left else None,
        wall_clock_ms_not_additive=True,
        activities_without_usage=[name for name in state.completed if name not in covered],
    )


def _milliseconds(start: datetime, end: datetime) -> int:
    return round((end - start).total_seconds() * 1000)
