"""What a real server costs when idle, and with many sessions waiting for a person."""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import django
import psutil

from tests.benchmarks.contestants.correx import ASK, COUNT
from tests.support.services import wait_until

WATCH_SECONDS = 15


def at_rest(server):
    """Megabytes, threads and percent of a core, once spare threads have retired."""
    process = psutil.Process(server.process.pid)
    process.cpu_percent(WATCH_SECONDS)
    cpu = process.cpu_percent(WATCH_SECONDS)
    return process.memory_info().rss / 1e6, process.num_threads(), cpu


def start(client, workflow_id):
    return client.post("/sessions", json={"workflow_id": workflow_id}).raise_for_status().json()["id"]


def time_a_session(client):
    """Milliseconds from its first event to its last. Asking sooner would compete with it."""
    session_id = start(client, "count")
    session = {"status": "queued"}
    while session["status"] != "completed":
        time.sleep(0.1)
        session = client.get(f"/sessions/{session_id}").json()
    began, ended = (datetime.fromisoformat(session[key]) for key in ("started_at", "finished_at"))
    return 1000 * (ended - began).total_seconds()


def crowd(client):
    """A server keeps a few threads from its busiest moment, so each gets one that fills that allowance."""
    with ThreadPoolExecutor(64) as threads:
        list(threads.map(lambda _: client.get("/sessions").raise_for_status(), range(640)))


def add_waiting(client, count):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: start(client, "ask"), range(count)))
    wait_until(
        lambda: not client.get("/sessions", params={"status": "queued"}).json()["results"], timeout=600
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=10_000)
    waiting = parser.parse_args(arguments).waiting
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    django.setup()
    from tests.support.homes import Home
    from tests.support.server import Server

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="correx-benchmark-")))
        homes = [Home(folder / name) for name in ("unused", "few", "many")]
        for home in homes:
            home.write("workflows/ask.toml", ASK)
            home.write("workflows/count.toml", COUNT)
        unlimited = {"CORREX_REQUESTS_PER_MINUTE": "100000000"}
        servers = [stack.enter_context(Server(home, env=unlimited)) for home in homes]
        clients = [server.client("operator", "operator") for server in servers[1:]]
        for client, count in zip(clients, (100, waiting), strict=True):
            add_waiting(client, count)
        times = [[time_a_session(client) for client in clients] for _ in range(100)]
        with ThreadPoolExecutor() as threads:
            unused, *rests = threads.map(at_rest, servers)
            for client in clients:
                crowd(client)
            crowded = list(threads.map(at_rest, servers[1:]))
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print(f"\n{'Waiting':>8} {'MB':>6} {'Threads':>8} {'Idle CPU %':>11} {'A new session, ms':>18}")
    print(f"{'Unused':>8} {unused[0]:6.0f} {unused[1]:8} {unused[2]:11.1f}")
    for count, (megabytes, threads, cpu), median in zip((100, waiting), rests, medians, strict=True):
        print(f"{count:8,} {megabytes:6.0f} {threads:8} {cpu:11.1f} {median:18.1f}")
    print(f"{rests[1][0] - rests[0][0]:+.1f} MB; a new session takes {medians[1] / medians[0]:.2f} times")
    for count, (megabytes, threads, _) in zip((100, waiting), crowded, strict=True):
        print(f"After 64 requests at once, with {count:,} waiting: {megabytes:.0f} MB, {threads} threads")


if __name__ == "__main__":
    main()
