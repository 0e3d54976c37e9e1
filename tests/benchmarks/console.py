"""The time to serve a session's page at 10,000 events, against the same kind of session at 200.

Run as `python -m tests.benchmarks.console`.
"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import django

ROUNDS = 15
# Of seven events each. Both pages come out nearly full.
LAPS = (28, 1442)
LOOP = """
    [stages.look]
    kind = "tool"
    tool = "list_dir"
    args = { path = "." }
    max_visits = 10000
    next = "count"

    [stages.count]
    kind = "set"
    values = { n = "has(stages.count) ? stages.count.n + 1 : 1" }
    max_visits = 10000
    next = [{ when = "stages.count.n < inputs.laps", to = "look" }, { to = "end" }]

    [stages.end]
    kind = "set"
"""


def measure(root):
    from events_app import installation
    from tests.support import accounts
    from tests.support.homes import Home
    from tests.support.sessions import save_workflow, start

    with Home(root).in_use() as home:
        installation.prepare(say=lambda line: None)
        save_workflow(home, LOOP, top='inputs.laps = { type = "integer" }')
        sessions = [start(laps=laps).run() for laps in LAPS]
        client = accounts.signed_in("operator", "operator", headers={"Host": "localhost"})
        samples = [[] for _ in sessions]
        # They take turns, so that a busy machine slows both alike.
        for _ in range(ROUNDS):
            for session, times in zip(sessions, samples, strict=True):
                started = time.process_time()
                assert client.get(f"/ui/sessions/{session.id}").status_code == 200
                times.append((time.process_time() - started) * 1000)
        for session, times in zip(sessions, samples, strict=True):
            ratio = median(times) / median(samples[0])
            print(f"{len(session.events()):>6,} events: {median(times):.0f} ms of CPU, {ratio:.2f} x")


if __name__ == "__main__":
    os.environ |= {"DJANGO_SETTINGS_MODULE": "correx_site.settings", "CORREX_LOG_LEVEL": "warning"}
    django.setup()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
