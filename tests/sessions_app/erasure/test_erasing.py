"""What an erasure removes, what it keeps, and what it refuses."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection

from approvals_app.bodies import OutsideRequest
from approvals_app.models import Approval, Grant, Vote
from approvals_app.requests import outside
from correx_site.operations import backups
from events_app import installation, store
from events_app.audit import shadow_tables, verify_database
from events_app.common.actors import SYSTEM
from events_app.models import Artifact, Cleanup, StoredEvent
from events_app.payloads.chat import MessageAnswered
from events_app.store import erasing
from sessions_app.actions.models import Action
from sessions_app.erasure import cleanup, finding, selection, services
from sessions_app.erasure.plan import draw_up
from sessions_app.models import Session
from tests.releases.specimen import install_key
from tests.sessions_app.erasure.marked import (
    MARK,
    SHARED,
    admin,
    assert_sound,
    erase,
    every_row,
    exported,
    files_holding,
    marked,
    noted,
)
from tests.support import accounts
from tests.support.guided import checkpoint_step, in_process, save_guided
from tests.support.homes import Home, tampering
from tests.support.pages import text_of
from tests.support.postgres import find_program
from tests.support.server import child_environment, run_correx
from tests.support.sessions import operator, save_workflow, start

RELEASE = Path(__file__).parents[2] / "releases/0.1.0"
PLACES = "input reply reasoning path draft edit comment grant tool task question message answer told refusal"
# The only columns that an erasure changes. A new one is either content, or must be named in `KEPT`.
CONTENT = {
    "erased_at",
    *("workspace_path", "failure_message", "summary", "digest", "outcome_detail", "comment", "call_key"),
    *("about", "words"),
    *("revoked_at", "revoked_event_id", "revoker_name", "revoked_because"),
}


def tables():
    return {
        (table._meta.db_table, row[table._meta.pk.attname]): row
        for table in shadow_tables.tables()
        for row in table._base_manager.values()
    }


def addresses(made):
    """Every page and reply that tells of these sessions."""
    for session in (made.root, made.child):
        yield from (f"/sessions/{session.id}{part}" for part in ("", "/events"))
        yield from (f"/ui/sessions/{session.id}{part}" for part in ("", "?all=1", "/events/1", "/events/9"))
    for request in Approval.objects.all():
        yield from (f"/approvals/{request.id}", f"/ui/inbox/{request.id}")
    for grant in Grant.objects.all():
        yield from (f"/grants/{grant.id}", f"/ui/grants/{grant.id}")
    yield from ("/sessions", "/approvals", "/grants", "/failures", "/metrics", "/ui/", "/ui/sessions")
    for model in (Session, Approval, Vote, Grant, Action, Artifact, StoredEvent):
        listing = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        keys = list(model.objects.values_list("pk", flat=True))
        yield from (
            listing,
            *(f"{listing}{key}/change/" for key in keys[:: 9 if model is StoredEvent else 1]),
        )


def test_a_marker_is_afterwards_nowhere_and_the_rest_is_whole(any_home, tmp_path):
    made = marked(any_home)
    other = noted(any_home, "Someone else", terms=SHARED)
    whole, before = exported(sessions=[other.id]), tables()
    assert not [place for place in PLACES.split() if f"{MARK}-{place}".encode() not in exported()]
    assert made.letter_hash.encode() in exported()
    assert [holder.id for holder in finding.find(admin(), MARK.upper())] == [made.root.id, made.outside]

    done = erase(made.root.id, made.outside)

    assert [sharer.id for sharer in done.shared_with] == [other.id]
    assert str(other.id) in done.not_removed[0]
    assert ("VACUUM FULL" in " ".join(done.not_removed)) == (connection.vendor == "postgresql")
    backups.back_up(tmp_path / "backup", say=lambda line: None)
    for secret in (MARK, made.letter_hash):
        assert secret not in every_row() + exported().decode() + exported("csv").decode()
        assert files_holding(any_home.data_dir, secret) == files_holding(tmp_path / "backup", secret) == []
    for dump in (tmp_path / "backup").glob("*.*dump"):
        as_sql = subprocess.run(
            [find_program("pg_restore"), "-f", "-", dump], capture_output=True, check=True
        )
        assert b"content.erased" in as_sql.stdout
        assert MARK.encode() not in as_sql.stdout
    assert (finding.find(admin(), MARK), done.unfinished, Cleanup.objects.count()) == ([], [], 0)
    assert exported(sessions=[other.id]) == whole
    assert other.state.origin.inputs["terms"] == SHARED
    assert Grant.objects.get().status == "revoked"
    after = tables()
    assert after.keys() == before.keys()
    assert {
        column for key, row in before.items() for column in row if row[column] != after[key][column]
    } <= CONTENT
    assert_sound()
    for table in shadow_tables.tables():
        table._base_manager.all().delete()
    verify_database.rebuild()
    assert tables() == after


def test_an_erased_session_reads_as_erased_and_still_says_who_approved_what(home):
    made = marked(home)
    erase(made.root.id, made.outside)
    browser, program = accounts.signed_in("admin-1"), accounts.api("admin-1")

    for address in addresses(made):
        reply = (browser if address.startswith(("/ui", "/admin")) else program).get(address)
        assert (reply.status_code, MARK in reply.text, "errornote" in reply.text) == (200, False, False), (
            address
        )

    session = program.get(f"/sessions/{made.root.id}").json()
    assert (session["status"], session["inputs"], bool(session["erased_at"])) == ("failed", {}, True)
    *blanks, last = program.get(f"/sessions/{made.child.id}/events").json()["results"]
    assert {(event["erased"], json.dumps(event["payload"])) for event in blanks} == {(True, "{}")}
    assert (last["actor"]["name"], last["payload"]["reason"]) == ("admin-1", "Request 12")
    assert last["payload"]["sequences"] == [[1, len(blanks)]]
    write = Action.objects.filter(tool="write_file").earliest("event_id")
    request = program.get(f"/approvals/{write.authority}").json()
    assert (request["tool"], request["decided_by"][0]["name"]) == ("write_file", "approver-1")
    story = browser.get(f"/admin/sessions_app/action/{write.pk}/change/").text
    assert re.search("Erased</a> by admin-1.*Edited, and then shown as.*Votes.*approver-1", story, re.S)
    for page in (f"/ui/sessions/{made.root.id}", f"/ui/inbox/{made.outside}"):
        assert "Its content was erased by admin-1" in text_of(browser.get(page))
    refusals = [
        program.post(f"/sessions/{made.root.id}/resume", json={}),
        program.post(f"/approvals/{made.outside}/decision", json={"decision": "reject", "digest": "x"}),
        program.post("/sessions", json={"workflow_id": "case", "session_id": str(made.root.id)}),
    ]
    assert [(each.status_code, each.json()["code"]) for each in refusals] == [(409, "erased")] * 3
    with pytest.raises(store.Erased):
        store.append(made.root.id, [MessageAnswered(text="A late result")], actor=SYSTEM, after=None)


def test_only_an_admin_who_can_approve_erases_and_only_what_has_ended(home):
    save_workflow(home, '[stages.ask]\nkind = "approval"\nmessage = "Go?"', id="child")
    save_workflow(home, '[stages.run]\nkind = "workflow"\nworkflow = "child"')
    live, ended = start().run(), noted(home, MARK)
    pending = outside.ask(operator(), OutsideRequest(message="Go?"))[0]
    program, why = accounts.api("admin-1", "admin"), {"reason": "Request 12"}
    others = [
        accounts.api("others", "auditor", "approver", "operator"),
        accounts.api("admin-1", can_approve=False),
    ]
    seen = store.last_id()

    for client in others:
        assert client.get(f"/sessions/{ended.id}/erase").status_code == 403
        assert client.post(f"/sessions/{ended.id}/erase", json=why).status_code == 403
    [child] = live.children
    refused = {live.id: "still waiting", child.id: f"Erase {live.id}", pending: "still waits"}
    for key, cause in (refused | {child.requests()[0].approval_id: "part of a session"}).items():
        reply = program.post(f"/sessions/{key}/erase", json=why)
        assert (reply.status_code, cause in reply.text) == (409, True)
    for body in ({}, {"reason": " "}, {"reason": "x" * 501}):
        assert program.post(f"/sessions/{ended.id}/erase", json=body).status_code == 400
    assert program.get(f"/sessions/{ended.id}/erase").json()["targets"][0]["events"] == len(ended.events())
    with pytest.raises(selection.CannotErase):
        erase(ended.id, live.id)
    home.write("policy.toml", "rules = 1")
    assert "while the policy has a fault" in program.get(f"/sessions/{ended.id}/erase").text
    home.write("policy.toml", "")
    assert store.last_id() == seen

    first, again = (program.post(f"/sessions/{ended.id}/erase", json=why).json() for _ in range(2))
    assert (first["erased"], again["targets"][0]["events"], store.last_id()) == (True, 0, seen + 1)


def test_the_admin_shows_what_will_go_and_erases_once_it_has_a_reason(home):
    session, browser = noted(home, MARK), accounts.signed_in("admin-1", "admin")
    auditor, listing = accounts.signed_in("auditor", "auditor"), "/admin/sessions_app/session/"
    chosen = {"action": "erase", "_selected_action": session.id}
    address = browser.post(listing, chosen)["Location"]
    assert "Erase" not in auditor.get(listing).text + auditor.get(f"{listing}{session.id}/change/").text
    assert auditor.post(address, {"reason": "Mine", "shown": session.id}).status_code == 403
    assert f"{session.id} (note, completed): 4 events" in browser.get(address).text

    assert browser.post(address, {"reason": " ", "shown": session.id}).status_code == 400
    assert session.row.erased_at is None
    assert "Not removed" in browser.post(address, {"reason": "Request 12", "shown": session.id}).text
    assert MARK not in every_row()


def test_an_artifact_is_kept_for_a_session_that_came_to_need_it_meanwhile(any_home):
    first = noted(any_home, SHARED)
    plan = draw_up(selection.select([first.id]))
    second = noted(any_home, SHARED)

    services.commit(plan, reason="Request 12", actor=SYSTEM)

    assert second.state.origin.inputs["who"] == SHARED
    assert_sound()
    erase(second.id)
    assert SHARED not in every_row()


def test_a_long_session_ends_in_several_erasure_events(any_home):
    session = noted(any_home, MARK)
    late = [MessageAnswered(text=MARK)] * erasing.EVENTS_PER_ERASURE
    store.append(session.id, late, actor=SYSTEM, after=None)

    erase(session.id)

    erasures = store.read(session_id=session.id, types=["content.erased"])
    assert [event.payload.sequences for event in erasures] == [((1, 1000),), ((1001, 1004),)]
    assert (session.row.status, MARK in every_row()) == ("completed", False)
    assert_sound()


def test_guided_sessions_that_share_a_planning_folder_go_together(home):
    save_guided(home, "meta", {"route": {}})
    save_guided(home, "job", {"plan": {"steps": [checkpoint_step("confirm")]}})
    agent = in_process(operator())
    job = agent.start("meta", user_request=MARK, agent_id=MARK).child("job", planning_slug=MARK)
    job.go("plan", variables_changed={MARK: MARK})
    job.yield_checkpoint(checkpoint_id="confirm")
    agent.start("meta").child("job", planning_slug=MARK)
    roots = list(Session.objects.filter(parent_id=None).values_list("id", flat=True))
    for root in roots:
        accounts.api("operator").delete(f"/sessions/{root}")
    with pytest.raises(selection.CannotErase, match=f"{roots[1]}. Erase them together"):
        erase(roots[0])

    erase(*roots)

    assert (MARK in every_row(), files_holding(home.data_dir, MARK)) == (False, [])
    assert "was erased" in job.refused("get_workflow_status")
    assert accounts.signed_in("operator").get(f"/ui/sessions/{roots[0]}?all=1").status_code == 200
    assert_sound()
    assert agent.start("meta").child("job", planning_slug=MARK).index != job.index


# It dies as the database reports the statement that names its argument.
KILLED = """
import os, sys, django
os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
django.setup()
from django.core.management import call_command
from django.db import connection

def die(execute, statement, *rest):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), 9)
    return execute(statement, *rest)

with connection.execute_wrapper(die):
    call_command("erase", sys.argv[1], reason="Request 12", yes=True)
"""


def test_a_kill_leaves_nothing_erased_or_an_erasure_that_is_then_finished(any_home):
    session = noted(any_home, MARK * 200)
    Path(session.row.workspace_path).mkdir(parents=True)
    Path(session.row.workspace_path, MARK).write_text(MARK)
    before = exported(), tables()

    def killed_at(statement):
        command = [sys.executable, "-c", KILLED, str(session.id), statement]
        assert subprocess.run(command, env=child_environment(any_home), check=False).returncode == -9

    killed_at('INSERT INTO "cleanups"')
    assert (exported(), tables()) == before
    assert Path(session.row.workspace_path, MARK).exists()
    killed_at('FROM "cleanups"')
    assert (MARK in every_row(), Cleanup.objects.exists()) == (False, True)
    cleanup.finish_due()
    assert (files_holding(any_home.data_dir, MARK), Cleanup.objects.exists()) == ([], False)
    assert_sound()


def test_a_damaged_session_is_not_given_a_sound_erasure(home):
    session = noted(home, MARK)
    with tampering() as cursor:
        cursor.execute("UPDATE events SET actor_name = 'nobody' WHERE session_id = %s", [session.id.hex])

    with pytest.raises(store.TamperedLog):
        erase(session.id)


def test_a_session_stored_by_the_first_release_is_erased_from_the_terminal(tmp_path, django_db_blocker):
    home = Home(tmp_path / "home")
    install_key(home)
    file = shutil.copyfile(RELEASE / "correx.sqlite3", home.data_dir / "correx.sqlite3")
    with closing(sqlite3.connect(file)) as old:
        # That release left the content of rows that it had rewritten in free pages.
        old.executescript(f"PRAGMA secure_delete=OFF; CREATE TABLE t AS SELECT '{MARK * 9999}'; DROP TABLE t")
    assert files_holding(home.data_dir, MARK)
    with django_db_blocker.unblock(), home.in_use():
        installation.prepare(say=lambda line: None)
        ended = Session.objects.filter(parent_id=None, status__in=["completed", "failed"])
        ids = [str(key) for key in ended.values_list("id", flat=True)]

        declined = run_correx(home, "erase", *ids, "--reason", "Request 12", input="\n")
        assert (declined.returncode, ended.filter(erased_at=None).count()) == (1, len(ids))
        assert ids[0] in declined.stdout
        done = run_correx(home, "erase", *(key[:8] for key in ids), "--reason", "Request 12", input="y\n")

        assert (done.returncode, ended.filter(erased_at=None).count()) == (0, 0), done.stderr
        assert files_holding(home.data_dir, MARK) == []
        replayed = json.loads(run_correx(home, "replay", ids[0]).stdout)
        assert (replayed["status"], replayed["erased"]["reason"]) == (
            ended.get(id=ids[0]).status,
            "Request 12",
        )
        assert_sound()
        (newer := tmp_path / "newer.json").write_text(verify_database.attest())
        both = ("--attestation", RELEASE / "attestation.json", "--attestation", newer)
        assert re.search(
            r"^OK.*Erased: the content of \d+ events", run_correx(home, "verify", *both).stdout, re.S
        )
