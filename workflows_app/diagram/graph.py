"""A workflow's shape, whether it is hosted or guided."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workflows_app.hosted.definition import Stage, Workflow, detours

_DETOUR_LABELS = {"on_reject": "rejected", "on_expire": "expired", "on_error": "error"}

# From one stage to another and, unless it was by `next`, the label of the detour.
Move = tuple[str, str] | tuple[str, str, str]


@dataclass(frozen=True)
class Node:
    id: str
    kind: str
    title: str = ""


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str = ""
    is_detour: bool = False

    @property
    def move(self) -> Move:
        return (self.source, self.target, self.label) if self.is_detour else (self.source, self.target)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    start: str

    def leads_to_an_agent(self, stage: str) -> bool:
        """Whether that stage is an agent's, or its routes can lead to one."""
        ahead = replace(self, start=stage).reachable()
        return any(node.kind == "agent" and node.id in ahead for node in self.nodes)

    def reachable(self) -> set[str]:
        targets: dict[str, list[str]] = {}
        for edge in self.edges:
            targets.setdefault(edge.source, []).append(edge.target)
        seen, waiting = set[str](), [self.start]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += targets.get(node, ())
        return seen


def of(workflow: Workflow) -> Graph:
    return Graph(
        nodes=tuple(Node(name, stage.kind, stage.title) for name, stage in workflow.stages.items()),
        edges=tuple(edge for name, stage in workflow.stages.items() for edge in _edges(name, stage)),
        start=workflow.start,
    )


def _edges(name: str, stage: Stage) -> Iterator[Edge]:
    for route in stage.next:
        yield Edge(name, route.to, route.when or ("otherwise" if len(stage.next) > 1 else ""))
    for key, to in detours(stage).items():
        yield Edge(name, to, _DETOUR_LABELS[key], is_detour=True)
