"""Places a graph's nodes in layers, top to bottom, after Sugiyama.

Nodes take the even layers. An edge has a slot in every layer that it crosses, so that it passes between the
nodes, and its label sits in one of those slots.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf
from statistics import fmean

from workflows_app.diagram.graph import Edge, Graph

GAP = 16
LAYER_GAP = 22
# Past this many slots, long edges are drawn straight through.
MAX_SLOTS = 5000
# What fits across a phone, or the side of a page. Past that a node moves down, unless the graph is too large
# to fit in any case.
ROW_WIDTH = 260
MOST_STAGGERED = 24


@dataclass(eq=False)
class Slot:
    """Room that reaches `left` and `right` from the line `x`. `y` is its middle."""

    left: float
    right: float
    height: float
    x: float = 0
    y: float = 0
    above: list["Slot"] = field(default_factory=list, repr=False)
    below: list["Slot"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Course:
    """An edge's slots from the top down, its two nodes included. A loop's arrow points up."""

    edge: Edge
    slots: list[Slot]
    label: Slot
    points_up: bool


def arrange(graph: Graph, nodes: Mapping[str, Slot], labels: Mapping[Edge, Slot]) -> list[Course]:
    """Give every slot its place. `labels` has the edges to draw, none of them from a node to itself."""
    order = _forward_order(graph, list(labels))
    position = {name: at for at, name in enumerate(order)}
    ends = {edge: sorted((edge.source, edge.target), key=position.__getitem__) for edge in labels}
    depth = _depths(order, ends.values(), nodes)
    layers: list[list[Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    for name in order:
        layers[depth[name]].append(nodes[name])

    is_small = sum(depth[lower] - depth[upper] for upper, lower in ends.values()) <= MAX_SLOTS
    courses = []
    # Short edges first, as their labels have no other place.
    for edge, (upper, lower) in sorted(ends.items(), key=lambda item: depth[item[1][1]] - depth[item[1][0]]):
        points_up = upper != edge.source
        crossed = range(depth[upper] + 1, depth[lower])
        places = crossed[::-2] if points_up else crossed[::2]
        labelled = next((at for at in places if _has_room(layers[at], labels[edge])), places[0])
        slots = [nodes[upper]]
        for layer in crossed if is_small else [labelled]:
            slots.append(labels[edge] if layer == labelled else Slot(0, 0, 0))
            layers[layer].append(slots[-1])
        slots.append(nodes[lower])
        for first, second in pairwise(slots):
            first.below.append(second)
            second.above.append(first)
        courses.append(Course(edge, slots, labels[edge], points_up))
    _untangle(layers)
    _place(layers)
    _straighten(layers, courses)
    return courses


def _depths(order: list[str], ends: Iterable[list[str]], nodes: Mapping[str, Slot]) -> dict[str, int]:
    above: dict[str, list[str]] = {name: [] for name in order}
    for upper, lower in ends:
        above[lower].append(upper)
    depth: dict[str, int] = {}
    rows: dict[int, list[Slot]] = {}
    for name in order:
        at = max((depth[upper] + 2 for upper in above[name]), default=0)
        while len(order) <= MOST_STAGGERED and not _has_room(rows.get(at, []), nodes[name]):
            at += 2
        depth[name] = at
        rows.setdefault(at, []).append(nodes[name])
    return depth


def _has_room(layer: list[Slot], new: Slot) -> bool:
    used = sum(slot.left + slot.right + GAP for slot in layer if slot.right)
    return not used or used + new.left + new.right <= ROW_WIDTH


def _forward_order(graph: Graph, edges: Sequence[Edge]) -> list[str]:
    """Reverse post-order from the start, in which only the edges that close a loop point backwards."""
    targets: dict[str, list[str]] = {node.id: [] for node in graph.nodes}
    for edge in edges:
        targets[edge.source].append(edge.target)
    finished, seen = [], set()
    for root in (graph.start, *targets):
        path = [root] if root in targets and root not in seen else []
        while path:
            seen.add(path[-1])
            if following := next((target for target in targets[path[-1]] if target not in seen), None):
                path.append(following)
            else:
                finished.append(path.pop())
    return finished[::-1]


def _untangle(layers: list[list[Slot]]) -> None:
    """Sort each layer by where its neighbours are, down and up, to take out crossings."""
    for layer in layers:
        _number(layer)
    for downwards in (True, False, True, False, True):
        for layer in layers if downwards else reversed(layers):
            layer.sort(
                key=lambda slot: fmean(near.x for near in (slot.above if downwards else slot.below) or [slot])
            )
            _number(layer)


def _number(layer: list[Slot]) -> None:
    for at, slot in enumerate(layer):
        slot.x = at - len(layer) / 2


def _place(layers: list[list[Slot]]) -> None:
    top = 0.0
    for layer in layers:
        height = max((slot.height for slot in layer), default=0)
        for slot in layer:
            slot.y = top + height / 2
        top += height + LAYER_GAP
    for sweep in range(24):
        for layer in reversed(layers) if sweep % 2 else layers:
            _spread(layer, [fmean(near.x for near in slot.above + slot.below or [slot]) for slot in layer])


def _spread(layer: list[Slot], wanted: list[float]) -> None:
    """Place slots as near to `wanted` as they can be. Neighbours that would overlap are moved as one."""
    offsets = [0.0, *accumulate(first.right + GAP + second.left for first, second in pairwise(layer))]
    blocks: list[list[float]] = []
    for x, offset in zip(wanted, offsets, strict=False):
        blocks.append([x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            last = blocks.pop()
            blocks[-1] += last
    origins = [origin for block in blocks for origin in [fmean(block)] * len(block)]
    for slot, origin, offset in zip(layer, origins, offsets, strict=False):
        slot.x = origin + offset


def _straighten(layers: list[list[Slot]], courses: Sequence[Course]) -> None:
    """Put all the slots of an edge on one line, where their neighbours leave room for that."""
    pairs = [pair for layer in layers for pair in pairwise(layer)]
    on_right, on_left = dict(pairs), {second: first for first, second in pairs}
    # Twice, as an edge that moves makes room for the one beside it.
    for course in [*courses, *reversed(courses)]:
        between = course.slots[1:-1]
        least = max(
            (near.x + near.right + GAP for slot in between if (near := on_left.get(slot))), default=-inf
        )
        most = min(
            (near.x - near.left - GAP - slot.right for slot in between if (near := on_right.get(slot))),
            default=inf,
        )
        x = min(max(fmean(slot.x for slot in between), least), most)
        for slot in between if least <= most else ():
            slot.x = x
