"""When a cron schedule is due. Each time that it names is a slot, given in UTC."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

MOST_COUNTED = 1000

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Due(NamedTuple):
    """The one slot to run now, and the earlier ones that passed while nothing ran schedules."""

    slot: datetime
    # The first `MOST_COUNTED` of them at most.
    missed: tuple[datetime, ...]


def check_cron(cron: str) -> str:
    try:
        if next(slots(cron, "UTC", datetime(2000, 1, 1, tzinfo=UTC)), None) is None:
            raise ValueError("names a day that never comes")
    except CronSimError as error:
        raise ValueError(
            f'is not a cron schedule ({error}): write minute, hour, day, month and weekday, as in "0 3 * * *"'
        ) from error
    return cron


def slots(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """A time that daylight saving skips comes just after the change, and one that it repeats comes once."""
    cron, zone = _SHORTHANDS.get(cron.lower(), cron), ZoneInfo(timezone)
    for time in CronSim(cron, after.astimezone(zone).replace(tzinfo=None)):
        if (moment := _when_clocks_reach(time, zone)) > after:
            after = moment
            yield moment


def due(cron: str, timezone: str, after: datetime, now: datetime) -> Due | None:
    """What to do at `now`, given that every slot up to `after` has been dealt with."""

    def passed_since(start: datetime) -> Iterator[datetime]:
        return takewhile(lambda slot: slot <= now, slots(cron, timezone, start))

    passed = tuple(islice(passed_since(after), MOST_COUNTED + 1))
    if len(passed) <= MOST_COUNTED:
        return Due(passed[-1], passed[:-1]) if passed else None
    # Looking back from now finds the latest slot without walking through a long downtime.
    window = timedelta(minutes=1)
    while not (recent := list(passed_since(now - window))):
        window *= 2
    return Due(recent[-1], passed[:-1])


def _when_clocks_reach(time: datetime, zone: ZoneInfo) -> datetime:
    while (moment := time.replace(tzinfo=zone).astimezone(UTC)).astimezone(zone).replace(tzinfo=None) != time:
        time = time.replace(second=0) + timedelta(minutes=1)
    return moment
