import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from events_app.common.errors import BadInput
from events_app.common.web.parsing import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_VALUES,
    Body,
    TooLarge,
    parse_json,
    validated,
)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@seeded
@given(JSON, st.booleans())
def test_ordinary_json_comes_back_as_it_was(value, escaped):
    assert parse_json(json.dumps(value, ensure_ascii=escaped).encode()) == value


@seeded
@given(st.binary() | st.text('[]{}":,\\ud80NaIe9-'))
def test_anything_else_is_refused_or_can_be_stored(given):
    try:
        value = parse_json(given)
    except BadInput:
        return
    assert json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) == value


def test_a_file_from_a_windows_editor_reads_the_same():
    assert parse_json('\ufeff{\r\n "a": "é"  \r\n}\r\n'.encode()) == {"a": "é"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ('{"a": NaN}', "finite"),
        ("[1e999]", "finite"),
        ('["\\ud800"]', "surrogate"),
        ('{"\\udfff": 1}', "surrogate"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ('"é"'.encode("latin-1"), "UTF-8"),
        ("{}".encode("utf-16"), "UTF-8"),
        ('{"a": 1,}', "line 1 column"),
        pytest.param("9" * 5000, "digits", id="long-number"),
        pytest.param("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested", id="deep"),
        pytest.param("[" * 500_000, "nested", id="very-deep"),
        pytest.param(json.dumps({"a": [[]] * (MAX_VALUES - 1)}), "50,000 values", id="wide"),
    ],
)
def test_a_refusal_names_its_cause(given, cause):
    with pytest.raises(BadInput, match=cause):
        parse_json(given)


def test_the_limits_are_exact_and_count_bytes():
    assert parse_json("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    assert parse_json(json.dumps({"a": [[]] * (MAX_VALUES - 2)}))
    assert parse_json("1".ljust(MAX_BYTES)) == 1
    with pytest.raises(TooLarge):
        parse_json(json.dumps("é" * (MAX_BYTES // 2), ensure_ascii=False))


def test_a_body_of_the_wrong_shape_is_told_its_fields():
    class Shape(Body):
        count: int

    with pytest.raises(BadInput, match=r"^count: is required; cuont: unknown key$"):
        validated(Shape, {"cuont": 1})
    with pytest.raises(BadInput, match="object"):
        validated(Shape, [])
