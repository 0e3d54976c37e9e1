"""Lists as people in different teams see them, on a large log against the same on 10,000 events.

python -m tests.benchmarks.teams [EVENTS] [--database sqlite|postgres]
"""

import argparse
import json
import os
import time
from pathlib import Path
from uuid import UUID

from tests.benchmarks.audit import BASELINE, fill
from tests.benchmarks.databases import judge_on_each

ROUNDS = 4
LISTS = (
    *("/sessions", "/sessions?status=completed", "/approvals", "/approvals?status=approved", "/grants"),
    *(
        "/notifications",
        "/ui/",
        "/ui/sessions",
        "/ui/sessions?q=nothing",
        "/ui/inbox",
        "/ui/inbox?show=settled",
    ),
)
# Only the auditor's lists are not filtered. All that the last three may see is at the very start of the log.
PEOPLE = {
    "auditor": ("auditor", ()),
    "member": ("approver", ("finance", *(f"group-{number}" for number in range(50)))),
    "clerk": ("operator", ("finance",)),
    "small-team": ("approver", ("legal",)),
    "named": ("approver", ("leads",)),
    "outsider": ("approver", ()),
}
STAGES = """
    [stages.look]
    kind = "tool"
    tool = "list_dir"
    args = {{ path = "." }}
    next = "again"

    [stages.again]
    kind = "tool"
    tool = "list_dir"
    args = {{ path = "." }}
    next = "sign"

    [stages.sign]
    kind = "approval"
    message = "Go on?"
    approvers = ["{approvers}"]
"""


def first_sessions(home):
    """A page of sessions for each audience. Gives the events of the one that the rest of the log repeats."""
    from tests.support import accounts
    from tests.support.sessions import save_workflow, start

    for name, (role, groups) in PEOPLE.items():
        accounts.user(name, role)
        accounts.join(name, *groups)
    for name in ("operator", "approver-1"):
        accounts.join(name, "finance", "legal", "leads")
    for team, approvers, count in (("", "legal", 60), ("legal", "leads", 60), ("finance", "finance", 1)):
        save_workflow(
            home, STAGES.format(approvers=approvers), id=team or "open", top=f'team = "{team}"' * bool(team)
        )
        for _ in range(count):
            session = start(team or "open").run().decide().run()
    return session.events()


def copy_rows(template, after):
    """Give each copy of the session its rows in the listed tables. A rebuild would take ten times as long."""
    from approvals_app.models import Approval, NamedGroup, Vote
    from events_app import store
    from events_app.models import PrivateStream, StoredEvent
    from events_app.store import sql
    from sessions_app.models import Caption, Session

    session_id, request = template[0].session_id, Approval.objects.get(stream_id=template[0].session_id)
    owners = {PrivateStream: session_id, Session: session_id, Caption: session_id, Approval: request.id}
    originals = {table: table.objects.values().get(pk=key) for table, key in owners.items()}
    originals |= {table: table.objects.values().get(approval=request) for table in (Vote, NamedGroup)}
    asked = StoredEvent.objects.filter(type="approval.requested", id__gt=after)
    for batch in sql.batches(list(asked.values_list("id", "session_id", "payload"))):
        copies = {table: [] for table in originals}
        for event_id, stream_id, payload in batch:
            approval_id = UUID(json.loads(payload)["approval_id"])
            renamed = {
                session_id: stream_id,
                request.id: approval_id,
                f"{request.id} finance": str(approval_id),
            }
            shift = event_id - request.requested_event_id
            for table, row in originals.items():
                copy = {
                    column: value + shift
                    if value and column.endswith("event_id")
                    else renamed.get(value, value)
                    for column, value in row.items()
                }
                copies[table].append(list(copy.values()))
        with store.writing():
            for table, rows in copies.items():
                sql.insert(table._meta.db_table, [f'"{column}"' for column in originals[table]], rows)


def cpu_clock():
    """A clock that counts this process and its PostgreSQL backend, so that other work does not show."""
    from django.db import connection

    from events_app.store import sql

    if connection.vendor == "sqlite":
        return time.process_time
    [(backend,)] = sql.fetch("SELECT pg_backend_pid()")
    # Other processes would take a share of a query unseen.
    sql.execute("SET max_parallel_workers_per_gather = 0", [])
    counts = Path(f"/proc/{backend}/schedstat")
    return lambda: time.process_time() + int(counts.read_text().split()[0]) / 1e9


def milliseconds():
    """The least CPU time that each list takes for each person."""
    from django.db import connection

    from tests.support import accounts

    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            # As autovacuum would have, had the log grown at a natural pace.
            cursor.execute("VACUUM ANALYZE")
    clients = {name: accounts.signed_in(name, headers={"host": "localhost"}) for name in PEOPLE}
    samples = {(address, name): [] for address in LISTS for name in PEOPLE}
    clock = cpu_clock()
    for _ in range(ROUNDS):
        for (address, name), times in samples.items():
            started = clock()
            assert clients[name].get(address).status_code == 200, address
            times.append((clock() - started) * 1000)
    return {key: min(times) for key, times in samples.items()}


def report(small, large):
    """Whether no filtered list took more than twice as long as before, or as the list with no filter."""
    print(f"{'CPU ms (times that at 10,000)':<34}" + "".join(f"{name:>15}" for name in PEOPLE))
    missed = []
    for address in LISTS:
        cells = (
            f"{large[address, name]:.0f} ({large[address, name] / small[address, name]:.1f})"
            for name in PEOPLE
        )
        print(f"{address:<34}" + "".join(f"{cell:>15}" for cell in cells))
        limits = {name: 2 * max(small[address, name], large[address, "auditor"]) for name in PEOPLE}
        missed += [f"{address} for {name}" for name, limit in limits.items() if large[address, name] > limit]
    print("Missed:", ", ".join(missed) or "nothing")
    return not missed


def run(home, size):
    from events_app import installation, store

    installation.prepare(lambda line: None)
    template, results = first_sessions(home), []
    for events in (BASELINE, size):
        before = store.last_id()
        fill([template], events)
        copy_rows(template, before)
        results.append(milliseconds())
    print(f"{size:,} events, in about {size // len(template):,} sessions that each have one request")
    return report(*results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append")
    options = parser.parse_args()
    os.environ["CORREX_LOG_LEVEL"] = "warning"
    judge_on_each(options.database, lambda home: run(home, options.events))


if __name__ == "__main__":
    main()
