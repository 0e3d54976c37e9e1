"""Keep a small database, with its export and attestation, for every later release to be tested on."""

import os
import shutil
import sys
from pathlib import Path

import django

from correx_site import VERSION
from tests.support.model import ScriptedModel, call, fail, say

TEST_ONLY_KEY = "7e57" * 16
# Workspace paths are sealed into the events, so they should say nothing of the machine.
SCRATCH = Path("/tmp/correx-sample")
# What waits must not have expired when a later release opens it.
PATIENCE = "3650d"

NOTE = f"""
[stages.draft]
kind = "agent"
prompt = "Write a note, café and all."
tools = ["write_file"]
next = "review"

[stages.review]
kind = "approval"
message = "Announce it?"
timeout = "{PATIENCE}"
next = "announce"

[stages.announce]
kind = "agent"
prompt = "Announce this: {{{{ stages.draft.text }}}}"
"""
NOTES = """
[stages.delegate]
kind = "workflow"
workflow = "note"
"""


def install_key(home):
    home.data_dir.mkdir(mode=0o700, parents=True)
    (home.data_dir / "secret").write_text(TEST_ONLY_KEY)
    (home.data_dir / "secret").chmod(0o600)


def hold_hosted_sessions(home, model):
    """One completed, one failed, and a parent whose child waits for a person."""
    from tests.support.sessions import save_workflow, start

    home.write("policy.toml", f'[[rules]]\ntool = "write_file"\naction = "ask"\ntimeout = "{PATIENCE}"')
    save_workflow(home, NOTE, id="note")
    save_workflow(home, NOTES, id="notes")
    model.script(
        call("write_file", path="note.md", content="A line of the note.\n" * 100),
        say("The note is written."),
        say("There is a new note."),
        fail(401),
        say("Nothing needed writing."),
    )
    start("note").run().decide(grant={"scope": "session", "duration": "1h"}).run().decide().run()
    start("note").run()
    start("notes").run()


def hold_guided_session(home):
    from tests.sessions_app.guided.conftest import save_job
    from tests.support import accounts
    from tests.support.guided import in_process

    save_job(home)
    job = in_process(accounts.principal("operator", "operator", can_approve=False)).start("job")
    job.go("plan")
    job.yield_checkpoint(checkpoint_id="confirm")


def keep(home, folder):
    from django.db import connection

    from tests.support.server import run_correx

    for command, name in (("attest", "attestation.json"), ("export", "export.jsonl")):
        ran = run_correx(home, command)
        ran.check_returncode()
        (folder / name).write_text(ran.stdout)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM INTO %s", [str(folder / "correx.sqlite3")])


def main():
    folder = Path(__file__).with_name(VERSION)
    if folder.exists():
        sys.exit(f"{folder} exists, and a release's data is never made again.")
    os.environ.update(DJANGO_SETTINGS_MODULE="correx_site.settings", DATABASE_URL="", REDIS_URL="")
    django.setup()
    from events_app import installation
    from tests.support.homes import Home

    SCRATCH.mkdir()
    try:
        with Home(SCRATCH).in_use() as home, ScriptedModel() as model:
            install_key(home)
            installation.prepare(print)
            home.write("config.toml", f'{model.config()}\n[guided]\ncheckpoint_timeout = "{PATIENCE}"')
            hold_hosted_sessions(home, model)
            hold_guided_session(home)
            folder.mkdir()
            keep(home, folder)
    finally:
        shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
