from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from workflows_app.diagram.graph import Edge, Graph, Node
from workflows_app.diagram.svg import svg


def graph(names, edges):
    return Graph(tuple(Node(name, "agent") for name in names), tuple(Edge(*edge) for edge in edges), names[0])


def groups(drawing):
    return ElementTree.fromstring(drawing).findall("{*}g")


def test_the_path_taken_and_the_current_stage_are_marked():
    loop = graph(["test", "fix", "ship"], [("test", "ship"), ("test", "fix"), ("fix", "test")])

    drawn = groups(svg(loop, visited=["test", "fix"], taken=[("test", "fix")], current="fix"))

    assert {g.get("data-id") or (g.get("data-from"), g.get("data-to")): g.get("class") for g in drawn} == {
        "test": "node start visited",
        "fix": "node visited current",
        "ship": "node end",
        ("test", "fix"): "edge taken",
        ("test", "ship"): "edge",
        ("fix", "test"): "edge",
    }


def test_text_stays_text():
    hostile = '"><script>\0\u202e'

    root = ElementTree.fromstring(svg(graph([hostile], [(hostile, hostile, hostile)]), current=hostile))

    assert {element.tag.partition("}")[2] for element in root.iter()} == {
        *("svg", "desc", "g", "title", "path", "polygon", "rect", "text")
    }
    assert '"><script>⟨U+0000⟩⟨U+202E⟩' in root.get("aria-label")


_NAMES = [f"stage_{'x' * n}" for n in range(9)]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(_NAMES),
            st.sampled_from([*_NAMES, "gone"]),
            st.sampled_from(["", "ok", "a long label " * 9]),
        ),
        max_size=20,
    )
)
def test_in_any_graph_every_edge_is_drawn_and_no_stages_overlap(edges):
    root = ElementTree.fromstring(svg(graph(_NAMES, edges)))

    left, top, width, height = map(float, root.get("viewBox").split())
    boxes = [
        [float(box.get(key)) for key in ("x", "y", "width", "height")] for box in root.findall("{*}g/{*}rect")
    ]
    assert len(boxes) == len(_NAMES)
    assert len(root.findall("{*}g/{*}path")) == len({edge[:2] for edge in edges if edge[1] != "gone"})
    for x, y, w, h in boxes:
        assert left <= x < x + w <= left + width
        assert top <= y < y + h <= top + height
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations(boxes, 2):
        assert x1 + w1 <= x2 or x2 + w2 <= x1 or y1 + h1 <= y2 or y2 + h2 <= y1


def test_the_largest_workflow_can_be_drawn():
    names = [f"s{n}" for n in range(500)]
    edges = [(names[n], to) for n in range(499) for to in (names[n + 1], names[0], names[-1])]

    assert sum("node" in g.get("class") for g in groups(svg(graph(names, edges)))) == 500
