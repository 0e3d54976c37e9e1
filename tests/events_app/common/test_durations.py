from datetime import timedelta

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from events_app.common.durations import LONGEST, format_duration, parse_duration

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@seeded
@given(st.integers(1, 3_650_000), st.sampled_from(list(UNITS)), st.sampled_from(["", " ", "\xa0"]))
def test_a_duration_has_its_value_and_is_written_so_that_it_reads_back(thousandths, unit, space):
    duration = parse_duration(f"{space}{thousandths / 1000}{space}{unit}{space}")

    assert duration == timedelta(**{UNITS[unit]: thousandths}) / 1000
    assert parse_duration(format_duration(duration)) == duration


@seeded
@given(st.from_regex(r"[-+]?[0-9]{0,12}[.,e]?[0-9]{0,5} ?[smhdMw]{0,2}", fullmatch=True) | st.text())
def test_any_text_is_a_duration_within_bounds_or_is_refused(text):
    try:
        duration = parse_duration(text)
    except ValueError:
        return
    assert timedelta(0) < duration <= LONGEST
