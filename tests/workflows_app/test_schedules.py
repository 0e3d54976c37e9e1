from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from workflows_app.hosted import schedules

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def upcoming(cron, zone, after, count=3):
    return [f"{slot:%m-%d %H:%M}" for slot in islice(schedules.slots(cron, zone, at(after)), count)]


# Berlin's clocks go from 02:00 to 03:00 at 01:00 UTC on 28 March 2027, and back on 31 October.
@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("30 2 * * *", BERLIN, "2027-03-27 00:00", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
        ("*/30 2 * * *", BERLIN, "2027-03-27 12:00", ["03-28 01:00", "03-29 00:00", "03-29 00:30"]),
        ("30 2 * * *", BERLIN, "2027-10-30 12:00", ["10-31 00:30", "11-01 01:30", "11-02 01:30"]),
        ("*/30 2 * * *", BERLIN, "2027-10-30 12:00", ["10-31 00:00", "10-31 00:30", "11-01 01:00"]),
        ("30 2 * * *", BERLIN, "2027-10-31 01:10", ["11-01 01:30", "11-02 01:30", "11-03 01:30"]),
        ("@hourly", BERLIN, "2027-10-30 23:30", ["10-31 00:00", "10-31 02:00", "10-31 03:00"]),
        ("30 * * * *", BERLIN, "2027-03-28 00:00", ["03-28 00:30", "03-28 01:00", "03-28 01:30"]),
        ("@hourly", "UTC", "2027-10-30 23:30", ["10-31 00:00", "10-31 01:00", "10-31 02:00"]),
        ("0 0 * * *", "America/Santiago", "2027-09-04 12:00", ["09-05 04:00", "09-06 03:00", "09-07 03:00"]),
        (
            "15 2 * * *",
            "Australia/Lord_Howe",
            "2027-10-02 00:00",
            ["10-02 15:30", "10-03 15:15", "10-04 15:15"],
        ),
        ("0 9 * * mon-fri", "UTC", "2027-01-01 09:00", ["01-04 09:00", "01-05 09:00", "01-06 09:00"]),
    ],
)
def test_a_skipped_time_runs_just_after_and_a_repeated_one_once(cron, zone, after, expected):
    assert upcoming(cron, zone, after) == expected


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/20 * * * *", "0,30 1-3 * * *"])
@pytest.mark.parametrize("day", ["2027-03-27 20:00", "2027-10-30 20:00"])
def test_the_slots_do_not_depend_on_when_they_are_looked_for(cron, day):
    start, end = at(day), at(day) + timedelta(hours=10)
    expected = [slot for slot in islice(schedules.slots(cron, BERLIN, start), 50) if slot <= end]
    settled_to, run = start, []

    for minute in range(0, 601, 5):
        if due := schedules.due(cron, BERLIN, settled_to, start + timedelta(minutes=minute)):
            run, settled_to = [*run, *due.missed, due.slot], due.slot

    assert run == expected != []


def test_after_downtime_only_the_latest_slot_is_due():
    due = schedules.due("0 3 * * *", "UTC", at("2027-01-01 03:00"), at("2027-01-04 08:00"))

    assert due == (at("2027-01-04 03:00"), (at("2027-01-02 03:00"), at("2027-01-03 03:00")))
    assert schedules.due("0 3 * * *", "UTC", due.slot, at("2027-01-05 02:59")) is None


def test_years_of_missed_slots_are_not_walked_through():
    due = schedules.due("* * * * * *", "UTC", at("2020-01-01 00:00"), at("2027-01-04 08:00"))

    assert (due.slot, len(due.missed)) == (at("2027-01-04 08:00"), schedules.MOST_COUNTED)


@pytest.mark.parametrize("cron", ["", "every day", "0 24 * * *", "0 0 30 2 *", "* * * *"])
def test_what_is_no_schedule_is_refused(cron):
    with pytest.raises(ValueError, match=r"cron schedule|never comes"):
        schedules.check_cron(cron)
