"""Most data is judged clean from its JSON alone. That must never let a secret, or odd text, through."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from events_app.common.masking import clean

AWKWARD = st.text(alphabet='ab"\\/\n\t\0\x7fé\u2028😀', max_size=6)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(before=AWKWARD, secret=AWKWARD, after=AWKWARD, as_key=st.booleans())
def test_a_secret_is_masked_however_json_spells_it(before, secret, after, as_key):
    def holding(middle):
        text = f"{before}{middle}{after}"
        return {"list": [({text: 1} if as_key else text,)]}

    assert clean(holding(f"<{secret}>"), {"KEY": f"<{secret}>"}) == holding("[secret:KEY]")


def test_what_json_cannot_hold_is_spelled_out_at_any_depth():
    for odd, spelled in (("\ud800", "\ufffd"), (float("nan"), "nan"), (float("-inf"), "-inf")):
        assert clean({"a": [odd]}, {}) == {"a": [spelled]}
    assert clean({"\ud800": 1}, {}) == {"\ufffd": 1}
    deep = json.loads("[" * 300 + '"password"' + "]" * 300)
    assert "password" not in str(clean(deep, {"KEY": "password"}))


def test_a_secret_that_is_not_text_hides_no_other():
    assert clean(["password"], {"ODD": "\udcff" * 8, "KEY": "password"}) == ["[secret:KEY]"]
