from typing import Literal

from events_app.common.values import Value
from events_app.payloads.base import Payload


class Task(Value):
    title: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class TasksUpdated(Payload, name="tasks.updated"):
    """The agent replaced its task list."""

    tasks: tuple[Task, ...]
