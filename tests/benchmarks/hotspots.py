"""Where the time of a tool step goes, one session at a time. Needs py-spy on the PATH."""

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
    "Starting the session, and its job": (
        "start_session (",
        "procrastinate/",
        "finish (sessions_app/runners",
    ),
    "Hashes and seals": ("_sealed (",),
    "Projections and guards": ("project (", "before_commit ("),
    "Lock, insert and sync": ("append_all (",),
    "Inspecting and judging the call": ("_assess (", "judge ("),
    "Encoding, masking and folding": ("record (sessions_app/hosted/writer", "record_result ("),
    "Deciding": ("decide (",),
    "Calling the tool, and the rest": ("hosted/", "tools/"),
}
# Procrastinate's worker loop is on the stack of a thread that only waits.
WAITING = ("select (selectors.py", "wait (threading.py", "_worker (concurrent/")


def sample(correx, output):
    options = ["--idle", "--nonblocking", "--rate", "200", "--duration", str(SECONDS), "--format", "raw"]
    command = ["py-spy", "record", *options, "--pid", str(correx.run(os.getpid)), "--output", output]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            correx.run(ring.steps, 10, False, "tools", True)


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
                correx.run(ring.steps, 10, False, "tools", True)
                sample(correx, folder / "stacks")
            columns.append(shares((folder / "stacks").read_text()))
    print(f"{'':36}{'SQLite':>8}{'PostgreSQL':>12}")
    for part in PARTS:
        print(f"{part:36}{columns[0][part]:8.0%}{columns[1][part]:12.0%}")


if __name__ == "__main__":
    main()
