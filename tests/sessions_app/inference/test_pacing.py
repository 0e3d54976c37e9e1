import asyncio

import pytest

from sessions_app.inference.pacing import Traffic, paced


def rest_after(count, then):
    traffic = Traffic()
    for _ in range(count):
        traffic.add(100.5)
    traffic.add(then)
    return traffic.rest_seconds


@pytest.mark.parametrize(
    ("count", "then", "rest"), [(2000, 101, 0), (4000, 101, 0.1), (50_000, 101, 0.25), (50_000, 102, 0)]
)
def test_replies_are_paced_only_while_the_last_second_was_busy(count, then, rest):
    assert rest_after(count, then) == rest


class Busy(Traffic):
    rests = 0

    @property
    def rest_seconds(self):
        self.rests += 1
        return 0.001


@pytest.mark.parametrize(("size", "rests"), [(100, 5), (64_000, 0)])
def test_a_paced_reply_is_whole_and_one_that_fills_its_reads_never_rests(size, rests):
    sent, traffic = [bytes([number]) * size for number in range(5)], Busy()

    async def arriving():
        for chunk in sent:
            await asyncio.sleep(0.005)
            yield chunk

    async def read():
        return [chunk async for chunk in paced(arriving(), traffic)]

    assert (asyncio.run(read()), traffic.rests) == (sent, rests)
