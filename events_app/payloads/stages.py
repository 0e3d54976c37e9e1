from datetime import datetime

from events_app.common.values import JsonObject, Value
from events_app.payloads.base import Payload
from events_app.payloads.calls import RequestedCall
from events_app.payloads.sessions import Failure


class Condition(Value):
    """A route's `when`, and what it came to."""

    when: str
    result: bool


class Transition(Value):
    """The conditions that were evaluated, in order, and where they led; None ends the session."""

    conditions: tuple[Condition, ...] = ()
    to: str | None = None


class StageStarted(Payload, name="stage.started"):
    """A stage began, with its templates as they were rendered."""

    stage: str
    kind: str
    visit: int = 1
    system: str = ""
    # An agent's prompt, or the message of an `approval` or `fail` stage.
    prompt: str = ""
    # A `tool` stage's call, or those that prepare an agent's context.
    calls: tuple[RequestedCall, ...] = ()
    # The inputs of each child of a `workflow` stage.
    children: tuple[JsonObject, ...] = ()
    # What a `wait` stage waits for, and when it stops waiting.
    signal: str | None = None
    until: datetime | None = None
    # In a fork, the sequence at which its source began the visit that this one reuses. Nothing then runs.
    reused_from: int | None = None


class StageCompleted(Payload, name="stage.completed"):
    """A stage gave its output. `transition` is None if choosing the next stage failed."""

    stage: str
    output: JsonObject
    transition: Transition | None
    # The failure that sent it down its `on_error` route.
    failure: Failure | None = None
    reused: bool = False


class StageRetryScheduled(Payload, name="stage.retry_scheduled"):
    """A `tool` stage's call failed, and `call` repeats it no sooner than `at`."""

    stage: str
    call: RequestedCall
    at: datetime


class OutputAccepted(Payload, name="output.accepted"):
    """An agent's answer passed its stage's schema and checks."""

    stage: str
    data: object


class OutputRefused(Payload, name="output.refused"):
    """An agent's answer did not pass. The reasons go back to the model."""

    stage: str
    reasons: tuple[str, ...]
