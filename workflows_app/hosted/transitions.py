from collections.abc import Mapping, Sequence
from typing import Any

from events_app.common.errors import CorrexError
from events_app.payloads.stages import Condition, Transition
from workflows_app.expressions import cel
from workflows_app.hosted.definition import Route


class NoTransition(CorrexError):
    code = "no_transition"

    def __init__(self, conditions: Sequence[Condition]) -> None:
        tried = ", ".join(f"`{condition.when}`" for condition in conditions)
        super().__init__(f"No route in `next` matched. These were all false: {tried}.")
        self.conditions = tuple(conditions)


def choose(routes: Sequence[Route], scope: Mapping[str, Any]) -> Transition:
    """The first route that matches. With no routes at all, the session completes."""
    tried: list[Condition] = []
    for route in routes:
        if route.when is not None:
            tried.append(Condition(when=route.when, result=cel.holds(route.when, scope)))
        if route.when is None or tried[-1].result:
            return Transition(conditions=tuple(tried), to=route.to)
    if routes:
        raise NoTransition(tried)
    return Transition()


def read_exit_code(routes: Sequence[Route], stage: str) -> bool:
    """Whether one of a stage's routes has a condition on that stage's own exit code."""
    conditions = (cel.compile_expression(route.when) for route in routes if route.when is not None)
    return any(("stages", stage, "exit_code") in condition.paths for condition in conditions)
