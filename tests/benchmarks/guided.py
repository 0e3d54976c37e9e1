"""Round trips of `get_activity` and `next_activity` on `work-package`, against that of `health_check`.

Run as `python -m tests.benchmarks.guided [http|stdio]`, with CORREX_CORPUS_DIR set.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

import django

ROUNDS = 60
EARLIER_CALLS = 1000
OTHER_SESSIONS = 500
TOOLS = ("health_check", "next_activity", "get_activity")


@contextmanager
def connected(transport, corpus):
    from tests.support.guided import over_http, over_stdio
    from tests.support.homes import Home
    from tests.support.server import Server

    with tempfile.TemporaryDirectory() as root:
        home = Home(Path(root))
        home.write("config.toml", f'[guided]\nworkflows_dir = "{corpus}"\n')
        if transport == "stdio":
            with over_stdio(home) as agent:
                yield agent
            return
        with (
            Server(home, env={"CORREX_REQUESTS_PER_MINUTE": "1000000"}) as server,
            over_http(server.url, server.token("operator", "operator")) as agent,
        ):
            yield agent


def timed(call, **arguments):
    started = time.perf_counter()
    call(**arguments)
    return (time.perf_counter() - started) * 1000


def medians(sessions, activities, rounds=ROUNDS):
    """Milliseconds for each session and tool. The calls take turns, so a busy machine slows all alike."""
    samples = [{tool: [] for tool in TOOLS} for _ in sessions]
    for number, activity in zip(range(rounds), cycle(activities), strict=False):
        for session, times in zip(sessions, samples, strict=True):
            times["health_check"].append(timed(session.on(None).health_check))
            changed = {"round_number": number}
            times["next_activity"].append(
                timed(session.next_activity, activity_id=activity, variables_changed=changed)
            )
            times["get_activity"].append(timed(session.get_activity, context_tokens=200_000))
    return [{tool: median(values) for tool, values in times.items()} for times in samples]


def measure(transport, corpus):
    with connected(transport, corpus) as agent, connected(transport, corpus) as crowded:
        aged = agent.start("work-package")
        activities = [activity["id"] for activity in aged.get_workflow().yaml["activities"]]
        medians([aged], activities, rounds=EARLIER_CALLS // 2)
        others = [crowded.start("work-package") for _ in range(OTHER_SESSIONS)]
        medians(others[:1], activities, rounds=len(activities))
        sessions = [agent.start("work-package"), aged, crowded.start("work-package")]
        fresh, old, among_many = medians(sessions, activities)
    print(f"{transport}: health_check {fresh['health_check']:.2f} ms")
    for tool, target in (("get_activity", 10), ("next_activity", 4)):
        print(
            f"  {tool} {fresh[tool]:.2f} ms: {fresh[tool] / fresh['health_check']:.2f} x health_check "
            f"(target {target}); {old[tool] / fresh[tool]:.2f} x after {EARLIER_CALLS:,} calls and "
            f"{among_many[tool] / fresh[tool]:.2f} x beside {OTHER_SESSIONS} sessions (target 1.3)"
        )


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    django.setup()
    folder = os.environ.get("CORREX_CORPUS_DIR") or sys.exit(
        "Set CORREX_CORPUS_DIR to a folder with work-package."
    )
    for name in sys.argv[1:] or ["http", "stdio"]:
        measure(name, Path(folder).resolve())
