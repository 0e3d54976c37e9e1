"""The admin, export and verify on a large log, against the same on 10,000 events.

python -m tests.benchmarks.audit [EVENTS] [--database sqlite|postgres]
"""

import argparse
import hashlib
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from tests.benchmarks.databases import judge_on_each

BASELINE = 10_000
QUICK_SECONDS = 0.3
MOST_MEGABYTES = 250
# How much the time for each event may grow and still count as linear.
LINEAR = 1.5
# With fewer events, how long a command takes to start varies by more than its work takes.
ENOUGH_TO_JUDGE = 50_000


def unattended_session(home):
    """A dozen calls that need nobody."""
    from tests.support.model import ScriptedModel, call, say
    from tests.support.sessions import start

    writes = [call("write_file", path=f"notes/{number}.md", content="A note.") for number in range(3)]
    with ScriptedModel() as model:
        home.write("config.toml", model.config())
        model.script(
            *(each for write in writes for each in [*[call("list_dir", path=".")] * 3, write]), say("Done.")
        )
        return start("release").run()


def denied_session(home):
    from tests.events_app.audit.history import POLICY, WRITE
    from tests.support.sessions import save_workflow, start

    home.write("policy.toml", f'{POLICY}\n[[rules]]\npath = "vault/**"\naction = "deny"')
    save_workflow(home, WRITE.replace("report.txt", "vault/key"), id="vault")
    return start("vault").run()


def fill(templates, size):
    """Copies of real sessions, each with its own ids, results and seals, written past the projections."""
    from events_app import canonical, chain, keys, store
    from events_app.store import sql

    in_turn = itertools.cycle(templates)
    newest = store.load_event(store.last_id())
    last_id, at = newest.id, newest.at
    while last_id < size:
        rows, artifacts = [], []
        while len(rows) < 5000 and last_id < size:
            template, stream, previous = next(in_turn), uuid4(), None
            ids = {event.data["approval_id"] for event in template if event.type == "approval.requested"}
            renamed = {old: str(uuid4()) for old in ids} | {str(template[0].session_id): str(stream)}
            for event in template:
                last_id, at, payload = last_id + 1, at + timedelta(seconds=30), event.row.payload
                for old, new in renamed.items():
                    payload = payload.replace(old, new)
                if event.type == "tool.completed":
                    result = canonical.dumps(event.data["result"] | {"copy": last_id}).encode()
                    address = hashlib.sha256(result).hexdigest()
                    payload = payload.replace(event.payload.receipt.output, address)
                    artifacts.append((address, len(result), last_id, result))
                row = event.row._replace(
                    id=last_id,
                    session_id=stream,
                    correlation_id=stream,
                    causation_id=None,
                    at=at,
                    payload=payload,
                )
                previous = chain.hash_of(row, previous)
                rows.append(row._replace(hash=previous, seal=keys.seal(previous)))
        with store.writing():
            sql.insert("artifacts", ("sha256", "size", "event_id", "content"), artifacts)
            sql.insert("events", chain.Row._fields, rows)


def addresses(history):
    """What is rare is only at the start of the log, which is the worst place for a list."""
    from approvals_app.models import Approval, Grant, PolicyVersion, Vote
    from events_app import store
    from events_app.models import Artifact
    from sessions_app.actions.models import Action
    from sessions_app.models import Session
    from workflows_app.models import WorkflowVersion

    last_id = store.last_id()
    day = store.load_event(last_id // 2).at.date()
    session = Session.objects.order_by("-started_event_id").first()
    dated = "since={day}&until={day}"
    filters = {
        "events_app/storedevent": [
            *(
                dated,
                "before={middle}",
                "q={session}",
                "q=nothing+has+this",
                "actor=approver-2",
                "actor=(system)",
            ),
            *("type=tool.started", "type=tool.interrupted", "show=access", "show=refused", "workflow=report"),
            *("actor=approver-1&type=tool.started", "q=true", "q=104277", "q={short}", "show=erasures"),
        ],
        "events_app/artifact": [dated, "q=abcdef"],
        "sessions_app/session": [
            dated,
            "status=failed",
            "workflow=report",
            "starter=nobody",
            "q={session}",
            "q={short}",
            "version={version}",
        ],
        "sessions_app/deniedcall": ["q=nothing", "tool=shell"],
        "sessions_app/action": [
            *(
                dated,
                "show=risky_unasked",
                "show=no_person",
                "outcome=unknown",
                "outcome=succeeded",
                "risk=critical",
            ),
            *(
                "allowed_by=grant",
                "tool=list_dir",
                "workflow=report",
                "tool=list_dir&allowed_by=rule",
                "q=nothing",
            ),
            *("approver=approver-2", "q=true", "q=replicas", "q={short}"),
        ],
        "approvals_app/approval": [
            *(dated, "status=expired", "status=approved", "outcome=unknown", "risk=critical", "kind=outside"),
            *(
                "tool=write_file",
                "workflow=report",
                "starter=operator",
                "q=nothing",
                "q={short}",
                "show=denied",
            ),
        ],
        "approvals_app/vote": [dated, "voter=approver-2", "decision=reject", "q=nothing"],
        **{
            name: []
            for name in (
                "approvals_app/grant",
                "approvals_app/policyversion",
                "workflows_app/workflowversion",
            )
        },
    }
    values = {
        "day": day,
        "middle": last_id // 2,
        "session": session.id,
        "short": str(session.id)[:8],
        "version": history.granted.row.workflow_hash,
    }
    found = {
        f"{name} {query}": f"/admin/{name}/?{query.format(**values)}"
        for name, queries in filters.items()
        for query in ["", *queries]
    }
    details = {
        "events_app/storedevent": last_id,
        "events_app/artifact": Artifact.objects.order_by("-event_id").first().pk,
        "sessions_app/session": session.id,
        "sessions_app/action": Action.objects.filter(allowed_by="approval").order_by("-event_id").first().pk,
        # The oldest, as it has the most refusals after it.
        "approvals_app/approval": Approval.objects.get(stream_id=history.release.id).pk,
        "approvals_app/vote": Vote.objects.order_by("-event_id").first().pk,
        "approvals_app/grant": Grant.objects.get().pk,
        "approvals_app/policyversion": PolicyVersion.objects.first().pk,
        "workflows_app/workflowversion": WorkflowVersion.objects.first().pk,
    }
    return found | {f"{name} (one)": f"/admin/{name}/{key}/change/" for name, key in details.items()}


def page_seconds(client, address):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        assert client.get(address).status_code == 200, address
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def command(home, *arguments, output=os.devnull):
    """Its seconds and its peak megabytes."""
    from tests.support.server import CORREX, child_environment

    started, peak = time.perf_counter(), 0
    with Path(output).open("wb") as file, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [*CORREX, *map(str, arguments)], env=child_environment(home), stdout=file, stderr=errors
        )
        # Not from the child's resource usage, which starts at this process's own peak.
        while process.poll() is None:
            with suppress(OSError, TypeError):
                peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            time.sleep(0.02)
        errors.seek(0)
        assert process.returncode == 0, (arguments, errors.read()[-2000:])
    return time.perf_counter() - started, peak / 1024


def measure(home, history, *, with_pages):
    from django.db import connection

    from sessions_app.models import Session
    from tests.support import accounts

    export, attestation = home.root / "log.jsonl", home.root / "attestation.json"
    commands = {
        "rebuild": command(home, "rebuild"),
        "attest": command(home, "attest", output=attestation),
        "export": command(home, "export", output=export),
        "export csv": command(home, "export", "--format", "csv"),
        "verify FILE": command(home, "verify", export, "--attestation", attestation),
        "verify": command(home, "verify", "--attestation", attestation),
        "find": command(home, "find", "nothing has this"),
    }
    # An old one, since the search for shared artifacts starts at its first.
    oldest = Session.objects.filter(status="completed", erased_at=None, started_event_id__gt=BASELINE // 2)
    commands["erase"] = command(
        home, "erase", oldest.earliest("started_event_id").id, "--reason", "A trial", "--yes"
    )
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            # As autovacuum would have, had the log grown at a natural pace.
            cursor.execute("ANALYZE")
    client = accounts.signed_in("auditor", "auditor", headers={"host": "localhost"})
    wanted = addresses(history) if with_pages else {}
    return commands, {name: page_seconds(client, address) for name, address in wanted.items()}


def run(home, size):
    """Whether every target was met."""
    from events_app import installation
    from tests.events_app.audit.history import make_history

    installation.prepare(lambda line: None)
    history = make_history(home)
    templates = [unattended_session(home).events(), history.release.events(), denied_session(home).events()]
    start_up = min(command(home, "attest", "--public-key")[0] for _ in range(3))
    middle, results = max(size // 10, BASELINE), {}
    for events in sorted({BASELINE, middle, size}):
        fill(templates, events)
        results[events] = measure(home, history, with_pages=events in (BASELINE, size))
        print(f"Measured at {events:,} events.", file=sys.stderr)

    met = []
    print(f"{'page':<64}{BASELINE:>10,}{size:>11,}  ratio")
    for name, large in results[size][1].items():
        small = results[BASELINE][1][name]
        met.append(large <= 2 * small or large < QUICK_SECONDS)
        verdict = "" if met[-1] else "  MISSED"
        print(f"{name:<64}{small * 1000:>7.0f} ms{large * 1000:>8.0f} ms{large / small:>7.1f}{verdict}")
    print(f"\n{'command':<14}{'seconds':>9}{'peak MB':>9}  microseconds an event at {middle:,} and {size:,}")
    for name, (seconds, megabytes) in results[size][0].items():
        small, large = ((results[events][0][name][0] - start_up) / events * 1e6 for events in (middle, size))
        met.append(megabytes < MOST_MEGABYTES and (middle < ENOUGH_TO_JUDGE or large <= LINEAR * small))
        verdict = "" if met[-1] else "  MISSED"
        print(f"{name:<14}{seconds:>9.1f}{megabytes:>9.0f}{small:>9.0f}{large:>9.0f}{verdict}")
    if middle < ENOUGH_TO_JUDGE:
        print(f"Linear growth is judged only from {ENOUGH_TO_JUDGE * 10:,} events.")
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append")
    options = parser.parse_args()
    if options.events < BASELINE:
        parser.error(f"it needs at least {BASELINE:,} events")
    judge_on_each(options.database, lambda home: run(home, options.events))


if __name__ == "__main__":
    main()
