"""A `workflow` stage: start children up to its concurrency, and gather their outputs in order."""

from events_app.common.values import JsonObject
from events_app.payloads.sessions import ChildFinished, Failure
from sessions_app.hosted.rules import stages
from sessions_app.hosted.rules.state import SessionState
from sessions_app.hosted.rules.steps import End, StartChildren, Step, Wait
from workflows_app.hosted.definition import WorkflowStage


def decide(state: SessionState, stage: WorkflowStage) -> Step:
    run = state.current
    finished = [child.finished for _, child in sorted(run.children.items()) if child.finished]
    running = len(run.live_children)
    # After a failure no child starts, but those under way finish: a resume must not repeat their effects.
    if unsuccessful := [child for child in finished if _stops(stage, child)]:
        # `on_error` must not get round a spent budget by way of another child's failure.
        cause = max(unsuccessful, key=lambda child: child.spent_shared_budget)
        return Wait("children") if running else End(_failure_of(cause))
    unstarted = [index for index in range(len(run.started.children)) if index not in run.children]
    if starting := unstarted[: max(stage.concurrency - running, 0)]:
        return StartChildren(tuple(starting))
    if running:
        return Wait("children")
    outputs = [_outputs_of(child) for child in finished]
    return stages.complete(
        state, stage, {"outputs": outputs[0]} if stage.for_each is None else {"children": outputs}
    )


def _stops(stage: WorkflowStage, child: ChildFinished) -> bool:
    return child.status != "completed" and (stage.on_child_error == "fail" or child.spent_shared_budget)


def _outputs_of(child: ChildFinished) -> JsonObject:
    if child.status == "completed":
        return child.outputs
    failure = child.failure.classified() if child.failure else _failure_of(child)
    return {"error": failure.model_dump(mode="json")}


def _failure_of(child: ChildFinished) -> Failure:
    if child.failure is None:
        return Failure.of("child_cancelled", f"The child session {child.child_id} was cancelled.")
    message = f"The child session {child.child_id} failed: {child.failure.message}"
    return child.failure.classified().model_copy(update={"message": message})
