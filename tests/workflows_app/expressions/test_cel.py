import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events_app.payloads.stages import Condition, Transition
from workflows_app.expressions.cel import ExpressionFailed, compile_expression, evaluate, holds
from workflows_app.hosted.definition import Route
from workflows_app.hosted.transitions import NoTransition, choose

SCOPE = {
    "inputs": {"n": 3, "text": "é,b", "none": None, "odd key": [1, 2], "map": {"b": 1, "a": {"deep": True}}},
    "stages": {"test": {"exit_code": 0, "stdout": "ok\0"}, "empty": {}},
}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("inputs.n + 1", 4),
        ("inputs.none", None),
        ("[size(inputs.text), inputs.text.size(), size(inputs.map), size('size(')]", [3, 3, 2, 5]),
        ("{'size': ['é']}.size.map(x,size(x))", [1]),
        ("string(inputs.n) + string(inputs.n > 2)", "3true"),
        ("stages.test.stdout", "ok\0"),
        ("has(stages.later)", False),
        ("has(stages.empty)", True),
        ("'test' in stages && stages.test.exit_code == 0", True),
        ("inputs['odd key'][1]", 2),
        ("inputs.map.map(key, key)", ["a", "b"]),
        ("inputs.text.split(',').map(part, part + '.map(')", ["é.map(", "b.map("]),
        ("[[1], [2, 3]].map(inputs, inputs.size())", [1, 2]),
        ("inputs // a comment with a ' in it\n.n", 3),
        ("timestamp('2020-01-01T00:00:00Z') + duration('1h')", "2020-01-01T01:00:00.000000Z"),
        ("duration('90m')", "5400s"),
    ],
)
def test_an_expression_gives_json(source, value):
    assert evaluate(source, SCOPE) == value


def test_a_map_has_its_keys_in_one_order():
    assert json.dumps(evaluate("{'c': 1, 'a': 2, 'b': 3}", {})) == '{"a": 2, "b": 3, "c": 1}'


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("stages.later.x", "no key 'later'"),
        ("1 +", "ends too early"),
        ("string([1])", "no list, map or null"),
        ("1 / 0", "division by zero"),
        ("1.0 / 0.0", "JSON cannot hold"),
        ("b'x'", "JSON cannot hold"),
        ("{1: 2}", "must be strings"),
        ("inputs.text.startWith('a')", "did you mean 'startsWith'"),
        ("1" + " + 1" * 600, "longer than"),
        ("(" * 500 + "1" + ")" * 500, "nested too deeply"),
        ("inputs" + ".map" * 400, "no key"),
    ],
    ids=lambda value: value[:30],
)
def test_a_failure_names_its_cause(source, says):
    with pytest.raises(ExpressionFailed, match=says):
        evaluate(source, SCOPE)


@pytest.mark.parametrize(
    "source",
    [
        "many.all(a, many.all(b, b >= 0))",
        "many.exists(a, many.exists(b, b < 0))",
        "many.map(a, a)",
        "['x']" + ".map(a, a + a + a + a)" * 30,
        "[long]" + ".map(a, [a, a, a, a])" * 30,
        "long.replace('x', long)",
        "many.join(long)",
        "many.slice(0, 2000).map(a, long)",
    ],
    ids=lambda source: source[:40],
)
def test_runaway_work_is_refused(source):
    with pytest.raises(ExpressionFailed, match="failed: it does more work than is allowed"):
        evaluate(source, {"many": list(range(20_000)), "long": "x" * 100_000})


def test_a_value_cannot_be_doubled_for_ever():
    text = evaluate("text + text", {"text": "x" * 6_000_000})

    assert len(text) == 12_000_000
    with pytest.raises(ExpressionFailed, match="more work than is allowed"):
        evaluate("text + text", {"text": text})


def test_cel_is_handed_only_what_the_expression_names():
    scope = {"stages": {"test": {"exit_code": 0, "stdout": object()}, "other": object()}}

    assert holds("stages.test.exit_code == 0", scope)


_ATOMS = st.sampled_from(
    [
        *("inputs", "stages", "inputs.n", "inputs.map", "inputs.map.a", "inputs['map'].a.deep", "1"),
        *('inputs["odd key"]', "stages.test", "stages . test . stdout", "stages.later", "inputs.none.x"),
        *("has(inputs.map.a)", "has(inputs.map.z)", "'inputs.n'", r"'\'' ", "r'\\'", '"""a"b"""'),
    ]
)
_FORMS = st.sampled_from(
    [
        *("[{}, {}]", "size({}) + size({})", "({} == {})", "({}).a == {}", "{}[{}]", "({} in {})"),
        *("[{}].map(x, [x, {}])", "[{}].exists(stages, stages == {})", "{{'inputs': {}, 'k': {}}}.inputs"),
    ]
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.recursive(_ATOMS, lambda inner: st.builds(str.format, _FORMS, inner, inner), max_leaves=5))
def test_narrowing_the_scope_and_metering_never_change_a_result(source):
    import cel

    try:
        expected = cel.evaluate(source, SCOPE)
    except Exception:
        with pytest.raises(ExpressionFailed):
            evaluate(source, SCOPE)
    else:
        assert evaluate(source, SCOPE) == expected


def test_a_loops_variable_is_not_something_that_the_scope_must_have():
    assert compile_expression("inputs.files.all(f, f.size() > 0)").paths == (("inputs", "files"),)


def test_a_condition_must_be_a_boolean():
    with pytest.raises(ExpressionFailed, match="true or false, not 3"):
        holds("inputs.n", SCOPE)


def test_the_first_matching_route_wins_and_later_ones_are_not_evaluated():
    routes = [Route(when="false", to="a"), Route(when="true", to="b"), Route(when="1 / 0 > 0", to="c")]

    assert choose(routes, {}) == Transition(
        conditions=(Condition(when="false", result=False), Condition(when="true", result=True)), to="b"
    )


def test_no_routes_end_the_session_but_no_match_is_an_error():
    assert choose([], {}).to is None
    with pytest.raises(NoTransition, match="1 > 2"):
        choose([Route(when="1 > 2", to="a")], {})
