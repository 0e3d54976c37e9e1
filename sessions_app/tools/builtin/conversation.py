"""`update_tasks` and `ask_human`: the tools that touch only the session."""

from typing import Literal

from pydantic import Field

from events_app.common.values import JsonObject
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.inference import Task, TasksUpdated
from sessions_app.tools.base import ToolContext, ToolError, ToolResult
from sessions_app.tools.typed import Arguments, TypedTool


class TaskItem(Arguments):
    title: str = Field(min_length=1, max_length=500, description="What is to be done")
    status: Literal["pending", "in_progress", "done"] = Field("pending", description="How far it is")


class TaskArguments(Arguments):
    tasks: list[TaskItem] = Field(max_length=100, description="The whole list")


class UpdateTasks(TypedTool[TaskArguments]):
    """The result has `tasks` and `done`."""

    name = "update_tasks"
    description = "Replace your task list, which people can see. Send every task each time, with its status."
    shape = TaskArguments
    tier = Tier.T0
    idempotent = True

    def describe(self, given: TaskArguments, context: ToolContext) -> JsonObject:
        return {"summary": "Update the task list"}

    def perform(self, given: TaskArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        tasks = tuple(Task(title=task.title, status=task.status) for task in given.tasks)
        done = sum(task.status == "done" for task in tasks)
        return ToolResult({"tasks": len(tasks), "done": done}, events=(TasksUpdated(tasks=tasks),))


class QuestionArguments(Arguments):
    question: str = Field(min_length=1, max_length=10_000, description="Complete enough to answer by itself")


class AskHuman(TypedTool[QuestionArguments]):
    name = "ask_human"
    description = "Ask a person a question and wait for the answer. Use it only for what you cannot find out."
    shape = QuestionArguments
    tier = Tier.T0
    idempotent = True

    def describe(self, given: QuestionArguments, context: ToolContext) -> JsonObject:
        return {"summary": "Ask a question", "preview": given.question}

    def perform(self, given: QuestionArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        raise ToolError("A question is answered by a person in the inbox; it cannot be run.")
