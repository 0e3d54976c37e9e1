import threading
from uuid import uuid4

from events_app.store import tail
from tests.sessions_app.streams.sockets import note
from tests.support.services import wait_until


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "correx-tail"]


def test_one_reader_serves_every_follower_and_ends_with_the_last(any_home):
    before, first, second = note(uuid4()), [], []
    stops = [tail.follow(listener) for listener in (lambda events: 1 / 0, first.extend, second.extend)]

    last = note(uuid4(), 3 * tail.PAGE)
    wait_until(lambda: second and second[-1].id == last)

    assert (
        [event.id for event in first] == [event.id for event in second] == list(range(before + 1, last + 1))
    )
    assert len(readers()) == 1
    for stop in stops:
        stop()
    wait_until(lambda: not readers())
