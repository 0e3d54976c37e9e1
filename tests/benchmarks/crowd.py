"""What one process spends on many slow model calls and commands, and on reading a long session."""

import argparse
import statistics
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.benchmarks.contestants.correx import Contestant
from tests.benchmarks.model import serving
from tests.support.services import wait_until

WATCH_SECONDS = 8
CHUNKS_A_SECOND = 40
LOOP = """kind = "set"
max_visits = COUNT
values.n = "has(stages.it) ? stages.it.n + 1 : 1"
next = [{ when = "stages.it.n < COUNT", to = "it" }, { to = "end" }]
[stages.end]
kind = "set"
"""
STAGES = {
    "one": 'kind = "set"',
    "silent": 'kind = "agent"\nprompt = "Stay silent."',
    "streams": f'kind = "agent"\nprompt = "Now stream {CHUNKS_A_SECOND} a second."',
    "sleeps": 'kind = "tool"\ntool = "shell"\nargs.command = "sleep 590"',
    "visits-300": LOOP.replace("COUNT", "300"),
    "visits-3000": LOOP.replace("COUNT", "3000"),
}


class Crowd(Contestant):
    def __init__(self, folder, model_url):
        super().__init__(folder, None, model_url)
        from events_app.store import listeners

        for name, stage in STAGES.items():
            text = f'id = "{name}"\nstart = "it"\n[stages.it]\n{stage}'
            (folder / f"config/workflows/{name}.toml").write_text(text)
        with (folder / "config/policy.toml").open("a") as policy:
            policy.write('[[rules]]\ntool = "shell"\naction = "allow"\n')
        self.seen, self.live = Counter(), []
        listeners.subscribe(lambda events: self.seen.update(event.type for event in events))

    def add(self, workflow_id, count, intent):
        wanted = self.seen[intent] + count
        self.live += [self._start(workflow_id) for _ in range(count)]
        wait_until(lambda: self.seen[intent] >= wanted, timeout=600)

    def clear(self):
        from sessions_app import services

        assert not any(self.seen[kind] for kind in ("session.failed", "tool.completed")), self.seen
        while self.live:
            services.cancel_session(self.principal, self.live.pop())

    def read_ms(self, visits):
        """The first reading of a session in this process, and the median of later ones."""
        from sessions_app import selectors

        session_id = self._start(f"visits-{visits}")
        self._next(session_id, "session.completed")
        times = timed(lambda: selectors.describe(self.principal, session_id))
        return times[0], statistics.median(times)


def timed(work):
    times = []
    for _ in range(100):
        began = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.02)
    return times


def load():
    """Megabytes and percent of a core, once the start has settled."""
    process = psutil.Process()
    process.cpu_percent(WATCH_SECONDS)
    return process.memory_info().rss / 1e6, process.cpu_percent(WATCH_SECONDS)


def slow_calls(crowd):
    idle, (before, _) = statistics.median(timed(lambda: crowd.session("one"))), load()
    crowd.add("silent", 1000, "inference.started")
    megabytes, cpu = load()
    threads = threading.active_count()
    print(f"1,000 silent model calls: {megabytes - before:+.0f} MB, {cpu:.1f}% of a core, {threads} threads")
    crowd.add("sleeps", 100, "tool.started")
    _, cpu = load()
    busy = statistics.median(timed(lambda: crowd.session("one")))
    print(f"With 100 sleeping commands too: {cpu:.1f}% of a core, {threading.active_count()} threads")
    print(f"  A one-step session takes {busy:.1f} ms, and {idle:.1f} when idle: {busy / idle:.2f}")
    crowd.clear()


def streams(crowd):
    from sessions_app.live import deltas

    crowd.add("streams", 300, "inference.started")
    process, heard = psutil.Process(), Counter()
    stop = deltas.subscribe(lambda batch: heard.update(chunks=sum(each.text.count(" ") for each in batch)))
    process.cpu_percent(WATCH_SECONDS)
    heard.clear()
    cpu = process.cpu_percent(WATCH_SECONDS)
    rate = heard["chunks"] / WATCH_SECONDS
    stop()
    print(f"300 streams of {CHUNKS_A_SECOND} chunks a second: {rate:,.0f} heard, in {cpu:.0f}% of a core")
    crowd.clear()


def reads(crowd):
    (first_short, short), (first_long, long) = crowd.read_ms(300), crowd.read_ms(3000)
    print(f"Reading a session of 300 and of 3,000 visits: {short:.2f} and {long:.2f} ms: {long / short:.2f}")
    print(f"  The first time in a process: {first_short:.1f} and {first_long:.1f} ms")


MEASURES = {"slow": slow_calls, "streams": streams, "reads": reads}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", choices=MEASURES, action="append")
    measures = parser.parse_args().measure or MEASURES
    with serving() as model_url, tempfile.TemporaryDirectory(prefix="correx-benchmark-") as folder:
        crowd = Crowd(Path(folder), model_url)
        crowd.session("agent")
        crowd.seen.clear()
        for name in measures:
            MEASURES[name](crowd)
        crowd.close()


if __name__ == "__main__":
    main()
