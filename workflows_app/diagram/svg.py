"""A graph as inline SVG. It has no styles or scripts: a page themes it by its classes."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import pairwise

from events_app.common.visible_text import clipped, counted, reveal
from workflows_app.diagram.graph import Edge, Graph, Move, Node
from workflows_app.diagram.layout import Course, Slot, arrange

Point = tuple[float, float]

MARGIN = 8
# A page gives a wider graph more of its room.
WIDE = 360
NODE_HEIGHT = 44
LOOP_WIDTH = 26
LINE_HEIGHT = 13
# Generous widths of a character, as the page chooses the font.
NAME_CHARACTER = 8.2
LABEL_CHARACTER = 6.3


@dataclass(frozen=True)
class _Figure:
    """The parts that do not depend on a session, ready to be wrapped in their classes."""

    frame: tuple[float, float, float, float]
    nodes: dict[Node, str]
    edges: dict[Edge, str]


def svg(
    graph: Graph,
    visited: Iterable[str] = (),
    taken: Iterable[Move] = (),
    current: str | None = None,
) -> str:
    """All text in the result is escaped."""
    figure, seen, followed = (
        _draw(graph),
        set(visited),
        {move[:2] if move[0] == move[1] else move for move in taken},
    )
    sources = {edge.source for edge in figure.edges}
    parts = [
        f'<g class="{_classes("edge", taken=edge.move in followed)}" '
        f'data-from="{_safe(edge.source)}" data-to="{_safe(edge.target)}">{drawn}</g>'
        for edge, drawn in figure.edges.items()
    ]
    for node, drawn in figure.nodes.items():
        classes = _classes(
            "node",
            start=node.id == graph.start,
            end=node.id not in sources,
            visited=node.id in seen,
            current=node.id == current,
        )
        parts.append(
            f'<g class="{classes}" data-id="{_safe(node.id)}" data-kind="{_safe(node.kind)}">{drawn}</g>'
        )
    left, top, width, height = figure.frame
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="graph" role="img" '
        f'data-shape="{"wide" if width > WIDE else "narrow"}" '
        f'aria-label="{_safe(_summary(graph, current))}" '
        f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" fill="currentColor">'
        f"<desc>{_safe(' '.join(_sentence(edge) for edge in figure.edges))}</desc>{''.join(parts)}</svg>"
    )


@lru_cache(maxsize=64)
def _draw(graph: Graph) -> _Figure:
    known = {node.id: node for node in graph.nodes}
    if not known:
        return _Figure((0, 0, 1, 1), {}, {})
    edges = _merged(edge for edge in graph.edges if edge.source in known and edge.target in known)
    loops = {edge.source: edge for edge in edges if edge.source == edge.target}
    slots = {name: _node_slot(node, loops.get(name)) for name, node in known.items()}
    labels = {edge: _label_slot(edge) for edge in edges if edge.source != edge.target}
    courses = arrange(graph, slots, labels)
    ports = _ports(courses)
    drawn = {course.edge: _edge(course, ports) for course in courses}
    drawn |= {edge: _loop(edge, slots[name]) for name, edge in loops.items()}
    every = [*slots.values(), *(slot for course in courses for slot in course.slots)]
    left = min(slot.x - slot.left for slot in every) - MARGIN
    right = max(slot.x + slot.right for slot in every) + MARGIN
    bottom = max(slot.y + slot.height / 2 for slot in every) + MARGIN
    nodes = {node: _node(node, slots[name], name == graph.start) for name, node in known.items()}
    return _Figure((left, -MARGIN, right - left, bottom + MARGIN), nodes, drawn)


def _merged(edges: Iterable[Edge]) -> list[Edge]:
    """One arrow for each move, so a marked one names only what happened. A node has room for one loop."""
    labels: dict[Move, list[str]] = {}
    for edge in edges:
        is_loop = edge.source == edge.target
        label = edge.label or "next" * is_loop
        labels.setdefault((edge.source, edge.target) if is_loop else edge.move, []).append(label)
    return [Edge(move[0], move[1], _joined(given), is_detour=len(move) > 2) for move, given in labels.items()]


def _joined(labels: list[str]) -> str:
    return "" if labels == ["next"] else ", ".join(filter(None, dict.fromkeys(labels)))


def _node_slot(node: Node, loop: Edge | None) -> Slot:
    half = max(len(_name(node)) * NAME_CHARACTER + 24, len(_caption(node, True)) * LABEL_CHARACTER, 104) / 2
    return Slot(half, half + (LOOP_WIDTH + _label_slot(loop).right if loop else 0), NODE_HEIGHT)


def _label_slot(edge: Edge) -> Slot:
    lines = _lines(edge)
    width = max(map(len, lines)) * LABEL_CHARACTER + 6 if lines else 0
    return Slot(0, width, len(lines) * LINE_HEIGHT)


def _ports(courses: Sequence[Course]) -> dict[tuple[Slot, Slot], float]:
    """Where on a node's side the edge towards a slot is attached, so that no two arrows share a point."""
    ports = {}
    for node in {end for course in courses for end in (course.slots[0], course.slots[-1])}:
        for side in (node.above, node.below):
            reach = node.left - 14
            step = min(18, 2 * reach / max(len(side) - 1, 1))
            x = node.x - reach - step
            for at, neighbour in enumerate(sorted(side, key=lambda slot: slot.x)):
                # Straight across from the slot if it can be, with room left for the arrows after it.
                x = min(max(neighbour.x, x + step), node.x + reach - (len(side) - 1 - at) * step)
                ports[node, neighbour] = x
    return ports


def _edge(course: Course, ports: dict[tuple[Slot, Slot], float]) -> str:
    upper, *between, lower = course.slots
    start = (ports[upper, between[0]], upper.y + NODE_HEIGHT / 2)
    end = (ports[lower, between[-1]], lower.y - NODE_HEIGHT / 2)
    points = [start]
    for at, slot in enumerate(between):
        # Straight beside a label, and beside the nodes of a layer that it crosses.
        reach = NODE_HEIGHT / 2 if at % 2 else slot.height / 2
        points += [(slot.x, slot.y - reach), (slot.x, slot.y + reach)]
    points.append(end)
    if course.points_up:
        points.reverse()
    (x, y), direction = points[-1], -1 if course.points_up else 1
    points[-1] = (x, y - 6 * direction)
    curves = "".join(
        f"C{x1:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {y2:.1f}"
        for (x1, y1), (x2, y2) in pairwise(points)
    )
    head = [(x, y), (x - 4, y - 7 * direction), (x + 4, y - 7 * direction)]
    path = f"M{points[0][0]:.1f} {points[0][1]:.1f}{curves}"
    return _arrow(course.edge, path, head, (course.label.x, course.label.y))


def _loop(edge: Edge, node: Slot) -> str:
    x, y, far = node.x + node.left, node.y, node.x + node.left + LOOP_WIDTH + 6
    path = f"M{x:.1f} {y - 11:.1f}C{far:.1f} {y - 14:.1f} {far:.1f} {y + 11:.1f} {x + 6:.1f} {y + 11:.1f}"
    return _arrow(edge, path, [(x, y + 11), (x + 7, y + 7), (x + 7, y + 15)], (x + LOOP_WIDTH, y))


def _arrow(edge: Edge, path: str, head: Sequence[Point], label: Point) -> str:
    lines, (x, y) = _lines(edge), label
    first = y + 4 - (len(lines) - 1) * LINE_HEIGHT / 2
    texts = "".join(
        f'<text class="label" x="{x + 6:.1f}" y="{first + at * LINE_HEIGHT:.1f}" font-size="11">'
        f"{escape(line)}</text>"
        for at, line in enumerate(lines)
    )
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in head)
    return (
        f'<title>{_safe(_sentence(edge))}</title><path d="{path}" fill="none" stroke="currentColor"/>'
        f'<polygon points="{corners}"/>{texts}'
    )


def _node(node: Node, slot: Slot, is_start: bool) -> str:
    return (
        f"<title>{_safe(f'{node.id}: {node.title or node.kind}')}</title>"
        f'<rect x="{slot.x - slot.left:.1f}" y="{slot.y - NODE_HEIGHT / 2:.1f}" width="{2 * slot.left:.1f}" '
        f'height="{NODE_HEIGHT}" rx="8" fill="none" stroke="currentColor"/>'
        f'<text class="name" x="{slot.x:.1f}" y="{slot.y - 2:.1f}" font-size="13" font-weight="600" '
        f'text-anchor="middle">{escape(_name(node))}</text>'
        f'<text class="kind" x="{slot.x:.1f}" y="{slot.y + 13:.1f}" font-size="11" '
        f'text-anchor="middle">{_safe(_caption(node, is_start))}</text>'
    )


def _name(node: Node) -> str:
    return clipped(reveal(node.id), 28)


def _caption(node: Node, is_start: bool) -> str:
    return f"start · {node.kind}" if is_start else node.kind


def _lines(edge: Edge) -> list[str]:
    label = " ".join(edge.label[:200].replace(f"stages.{edge.source}.", "").replace("stages.", "").split())
    return textwrap.wrap(reveal(label), width=20, max_lines=3, placeholder="…")


def _sentence(edge: Edge) -> str:
    return f"{edge.source} leads to {edge.target}" + (f": {edge.label}." if edge.label else ".")


def _summary(graph: Graph, current: str | None) -> str:
    count = counted(len(graph.nodes), "stage")
    return f"Workflow graph of {count}, starting at {graph.start}" + (
        f", now at {current}" if current else ""
    )


def _classes(base: str, **flags: bool) -> str:
    return " ".join([base, *(name for name, is_set in flags.items() if is_set)])


def _safe(text: str) -> str:
    return escape(reveal(text))
