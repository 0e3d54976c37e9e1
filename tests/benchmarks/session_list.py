"""The console's list of sessions and its search on a large log, against the same on 10,000 events.

python -m tests.benchmarks.session_list [EVENTS] [--database sqlite|postgres]
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import django

from tests.benchmarks.audit import BASELINE, fill

ROUNDS = 5
# Short sessions with long tasks are the most for a list to go through.
STAGES = '[stages.add]\nkind = "set"\nvalues = { total = "40 + 2" }\nnext = "end"\n[stages.end]\nkind = "set"'
TASK = "Find out why the invoice was sent twice, and list every account that it went to. " * 4
ADDRESSES = (
    "/ui/",
    "/ui/workflows/job",
    "/ui/sessions",
    *(f"/ui/sessions?{query}" for query in ("status=failed", "workflow=job", "kind=fork", "parent={id}")),
    *(f"/ui/sessions?q={words}" for words in ("invoice", "nothing+has+this", "{id}", "abcdef12")),
)


def measure(home, size):
    from django.db import connection

    from events_app import installation
    from events_app.audit import verify_database
    from tests.support import accounts
    from tests.support.sessions import save_workflow, start

    installation.prepare(say=lambda line: None)
    save_workflow(home, STAGES, top='title = "Add it up"\ninputs.task = { type = "string" }')
    first = start(task=TASK).run()
    client = accounts.signed_in("operator", "operator", headers={"Host": "localhost"})
    times = {address: [] for address in ADDRESSES}
    for events in (BASELINE, size):
        fill([first.events()], events)
        verify_database.rebuild()
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute("ANALYZE")
        for address, medians in times.items():
            medians.append(median(_seconds(client, address.format(id=first.id)) for _ in range(ROUNDS)))
    print(f"{'page':<36}{BASELINE:>10,}{size:>11,}  ratio")
    for address, (small, large) in times.items():
        print(f"{address:<36}{small * 1000:>7.0f} ms{large * 1000:>8.0f} ms{large / small:>7.1f}")


def _seconds(client, address):
    started = time.perf_counter()
    assert client.get(address).status_code == 200
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    options = parser.parse_args()
    os.environ.pop("DATABASE_URL", None)
    os.environ |= {"DJANGO_SETTINGS_MODULE": "correx_site.settings", "CORREX_LOG_LEVEL": "warning"}
    django.setup()
    from tests.support.homes import Home
    from tests.support.postgres import Postgres

    with ExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="correx-sessions-"))))
        if options.database == "postgres":
            postgres = Postgres()
            stack.callback(postgres.remove)
            home.database_url = postgres.url(postgres.create_database())
        with home.in_use():
            measure(home, options.events)


if __name__ == "__main__":
    main()
