"""Where the time of a no-op step goes, one session at a time. Needs py-spy on the PATH."""

import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks import ring
from tests.support.postgres import Postgres

SECONDS = 20
# A sample counts towards the first part that has a frame on its stack. Idle threads have none.
PARTS = {
    "Job queue": ("procrastinate/", "runners/cluster/jobs.py"),
    "Starting the session": ("start_session (",),
    "Projection": ("project (",),
    "Reading the head": ("_heads (",),
    "Hash and seal": ("_sealed (",),
    "Inserting the events": ("_insert (",),
    "Commit": ("_commit (django/",),
    "Begin, lock and listeners": ("together (", "writing ("),
    "Encoding and masking secrets": ("encode (events_app",),
    "Deciding, with CEL": ("decide (",),
    "Folding events into state": ("evolve (",),
    "The rest of the job": ("hosted/",),
}
# Procrastinate's worker loop is on the stack of a thread that only waits.
WAITING = ("select (selectors.py", "wait (threading.py", "_worker (concurrent/")


def sample(correx, output):
    options = ["--idle", "--nonblocking", "--rate", "200", "--duration", str(SECONDS), "--format", "raw"]
    command = ["py-spy", "record", *options, "--pid", str(correx.run(os.getpid)), "--output", output]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            correx.run(ring.steps, 30, False)


def shares(folded_stacks):
    counts = Counter()
    for line in folded_stacks.splitlines():
        stack, _, count = line.rpartition(" ")
        found = [part for part, frames in PARTS.items() if any(frame in stack for frame in frames)]
        if found and not stack.rpartition(";")[2].startswith(WAITING):
            counts[found[0]] += int(count)
    return {part: counts[part] / counts.total() for part in PARTS}


def main():
    columns = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="correx-benchmark-")))
        postgres = Postgres(fsync=True)
        stack.callback(postgres.remove)
        for name, url in {"sqlite": None, "postgres": postgres.url(postgres.create_database())}.items():
            with ring.Ring("Correx", folder / name, url, "http://127.0.0.1:9") as correx:
                correx.run(ring.steps, 30, False)
                sample(correx, folder / "stacks")
            columns.append(shares((folder / "stacks").read_text()))
    print(f"{'':30}{'SQLite':>8}{'PostgreSQL':>12}")
    for part in PARTS:
        print(f"{part:30}{columns[0][part]:8.0%}{columns[1][part]:12.0%}")


if __name__ == "__main__":
    main()
