"""Whether resuming a session could lead anywhere but to the same failure."""

from dataclasses import replace
from datetime import datetime
from functools import reduce

from events_app.payloads.sessions import SessionResumed
from events_app.payloads.stages import StageStarted
from sessions_app.hosted.rules.decide import decide
from sessions_app.hosted.rules.evolve import evolve
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, Record
from workflows_app.hosted.definition import Workflow


def is_hopeless(state: SessionState, resumed: SessionResumed, workflow: Workflow, now: datetime) -> bool:
    """The workflow is pinned and results are kept, so a failure that follows from them alone recurs."""
    if state.failure is None:
        return False
    if state.is_unrouted or state.failure.reason == "child_invalid":
        return True
    reopened = replace(evolve(state, resumed), questions=())
    step = decide(reopened, workflow, now)
    if isinstance(step, Record) and isinstance(step.payloads[0], StageStarted):
        step = decide(reduce(evolve, step.payloads, reopened), workflow, now)
    return isinstance(step, End) and step.failure == state.failure
