"""Totals and `policy replay` on a large log, against the same on a tenth of it.

python -m tests.benchmarks.policy [EVENTS] [--database sqlite|postgres]
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import django

from tests.benchmarks.audit import command, fill, unattended_session

DRAFT = """
[[rules]]
tool = "write_file"
when = "size(arguments.content) < 1000"
action = "allow"

[[rules]]
tool = "write_file"
over = { sum = "size(arguments.content)", limit = 500, within = "24h" }
action = "ask"

[[rules]]
path = "notes/2.md"
after = { tool = "list_dir" }
action = "deny"
"""


def total_milliseconds(draft):
    """How long a process takes to read a day's total the first time, and each time after that."""
    from approvals_app.history import ledger
    from approvals_app.history.callers import Caller
    from approvals_app.policy import loader
    from events_app import store
    from events_app.common.actors import SYSTEM

    measure, newest = loader.read(draft).rules[1].measures["over"], store.load_event(store.last_id())
    ledger._shared.cache_clear()
    times = []
    for _ in range(101):
        started = time.perf_counter()
        assert ledger.so_far(measure, Caller(SYSTEM), newest.id, newest.at) > 0
        times.append((time.perf_counter() - started) * 1000)
    return times[0], statistics.median(times[1:])


def run(home, size):
    from events_app import installation
    from tests.events_app.audit.history import make_history

    installation.prepare(lambda line: None)
    history = make_history(home)
    templates = [unattended_session(home).events(), history.release.events()]
    draft, output = home.write("draft.toml", DRAFT), home.root / "replay.json"
    start_up = min(command(home, "attest", "--public-key")[0] for _ in range(3))
    print(
        f"{'events':>10}{'calls':>9}{'µs a call':>11}{'peak MB':>9}{'first total, ms':>17}{'later, ms':>11}"
    )
    for events in (size // 10, size):
        fill(templates, events)
        command(home, "rebuild")
        seconds, megabytes = command(home, "policy", "replay", "--policy", draft, "--json", output=output)
        calls, (first, later) = json.loads(output.read_text())["calls"], total_milliseconds(draft)
        each = (seconds - start_up) / calls * 1e6
        print(f"{events:>10,}{calls:>9,}{each:>11.0f}{megabytes:>9.0f}{first:>17.0f}{later:>11.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=int, nargs="?", default=300_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    options = parser.parse_args()
    os.environ.pop("DATABASE_URL", None)
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    django.setup()
    from tests.support.homes import Home
    from tests.support.postgres import Postgres

    with ExitStack() as stack:
        folder, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if options.database == "postgres":
            postgres = Postgres()
            stack.callback(postgres.remove)
            url = postgres.url(postgres.create_database())
        run(stack.enter_context(Home(folder, url).in_use()), options.events)


if __name__ == "__main__":
    main()
