"""A `wait` stage: until a time, or until a signal comes."""

from datetime import datetime

from events_app.common.durations import format_duration
from events_app.payloads.sessions import Failure
from events_app.payloads.signals import SignalDelivered
from sessions_app.hosted.rules import stages
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, Step, Wait
from workflows_app.hosted.definition import WaitStage


def decide(state: SessionState, stage: WaitStage, now: datetime) -> Step:
    until = state.current.started.until
    assert until is not None
    if stage.signal is None:
        return Wait("timer", until) if now < until else stages.complete(state, stage, {})
    oldest = next((signal for signal in state.signals if signal.name == stage.signal), None)
    if oldest and oldest.received_at < until:
        return stages.complete(state, stage, {"data": oldest.data}, SignalDelivered(name=stage.signal))
    if now < until:
        return Wait("signal", until)
    if stage.on_expire:
        return stages.divert(state, {"data": None}, stage.on_expire)
    message = f"The signal {stage.signal} did not come within {format_duration(stage.timeout)}."
    return End(Failure.of("expired", message), output={"data": None})
