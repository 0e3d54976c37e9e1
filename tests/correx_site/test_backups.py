"""Backing up, restoring and moving to PostgreSQL, on real servers."""

import os
import signal
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection
from filelock import FileLock

from approvals_app.models import Approval, Grant
from correx_site.accounts import services
from correx_site.operations import backups, move_database
from events_app import installation, store
from events_app.audit import export, verify_database
from events_app.audit.progress import unwatched
from events_app.common.actors import Role, local_principal
from events_app.common.errors import CorrexError
from tests.events_app.audit.history import WRITE, append_unknown, make_history
from tests.support import accounts
from tests.support.homes import Home
from tests.support.server import CORREX, Server, child_environment, run_correx
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start


def succeeds(home, *arguments):
    done = run_correx(home, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bearer(token):
    return accounts.JsonClient(headers={"Authorization": f"Bearer {token}"})


def elsewhere(home, request):
    root = home.root.parent / "elsewhere"
    root.mkdir()
    postgres = home.database_url and request.getfixturevalue("postgres")
    return Home(root, postgres and postgres.url(postgres.create_database()))


def test_a_running_correx_is_backed_up_and_goes_on_elsewhere(any_home, tmp_path, request):
    save_workflow(any_home, WRITE)
    backup, other, done = tmp_path / "backups" / "monday", elsewhere(any_home, request), threading.Event()

    def keep_writing():
        while not done.wait(0.05):
            start().cancel()
        connection.close()

    with Server(any_home) as server, ThreadPoolExecutor(1) as pool:
        waiting, token = start().wait_for("waiting"), server.token("approver-1", "approver")
        (tmp_path / "attestation.json").write_text(verify_database.attest())
        writer = pool.submit(keep_writing)
        try:
            succeeds(any_home, "backup", backup)
        finally:
            done.set()
        writer.result()

    assert "OK: " in succeeds(other, "restore", backup, "--unfinished", "resume", "--keep-access")

    private = [backup, backup / "secret", other.data_dir / "secret", *backup.glob("correx.*")]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private)
    assert (other.config_dir / "workflows" / "job.toml").exists()
    with other.in_use():
        client, [pending] = bearer(token), waiting.requests()
        decision = {"decision": "approve", "digest": pending.terms.digest}
        assert client.post(f"/approvals/{pending.approval_id}/decision", json=decision).status_code == 200
        assert waiting.run().row.status == "completed"
        assert verify_database.verify(attestation_paths=[tmp_path / "attestation.json"]).passed
        with pytest.raises(IntegrityError, match="append-only"), connection.cursor() as cursor:
            cursor.execute("DELETE FROM events")
        with pytest.raises(backups.BackupFailed, match=r"exists|has tables"):
            backups.begin_restore(backup, print)


def test_a_restore_can_cancel_what_would_otherwise_run_again(home, tmp_path, request):
    save_workflow(home, WRITE)
    approved, other = start().run().decide(), elsewhere(home, request)
    backups.back_up(tmp_path / "backup", print)

    with other.in_use():
        other.write("workflows/job.toml", "# Mine.")
        said = call_command("restore", tmp_path / "backup", "--unfinished=cancel")

        assert "1 unfinished session cancelled" in said
        assert (other.config_dir / "workflows" / "job.toml").read_text() == "# Mine."
        assert approved.run().row.status == "cancelled"
        assert not approved.events("tool.started")


def test_a_restore_revives_no_access_that_may_have_ended_after_the_backup(home, tmp_path, request):
    save_workflow(home, WRITE)
    start().run().decide(grant={"scope": "workflow", "duration": "1d"})
    services.add_user(local_principal(), "leaver", [Role.ADMIN], "a long enough password")
    token, browser = accounts.token("leaver"), accounts.signed_in("colleague", "approver")
    backups.back_up(tmp_path / "backup", print)
    services.set_enabled(local_principal(), "leaver", enabled=False)

    with elsewhere(home, request).in_use():
        call_command("restore", tmp_path / "backup", "--unfinished=resume")

        assert bearer(token).get("/sessions").status_code == 401
        assert browser.get("/sessions").status_code == 401
        assert not User.objects.get(username="leaver").check_password("a long enough password")
        assert Grant.objects.get().revoked_at
        assert bearer(accounts.token("colleague")).get("/sessions").status_code == 200
        assert verify_database.verify().passed


def test_a_restore_that_stopped_serves_nothing_until_it_is_run_again(any_home, tmp_path, request):
    save_workflow(any_home, WRITE)
    approved, other = (
        start().run().decide(grant={"scope": "workflow", "duration": "1d"}),
        elsewhere(any_home, request),
    )
    asked = accounts.api("ci", "operator").post("/approvals", json={"message": "Pay?"}).json()
    for name in ("backup", "later"):
        backups.back_up(tmp_path / name, print)

    def interrupt_at(word):
        def say(line):
            if word in line:
                raise KeyboardInterrupt

        return say

    with other.in_use():
        with pytest.raises(KeyboardInterrupt):
            backups.begin_restore(tmp_path / "backup", interrupt_at("Restoring"))
        backups.begin_restore(tmp_path / "backup", print)
        # As if it had been killed while it copied the config.
        (other.config_dir / "workflows" / "job.toml").write_text("")
        for command in (["serve"], ["user", "add", "a", "--role", "admin"], ["backup", tmp_path / "no"]):
            with pytest.raises(CommandError, match="did not finish"):
                call_command(*command)
        with pytest.raises(CommandError, match="another backup"):
            call_command("restore", tmp_path / "later", "--unfinished=cancel")

        assert "1 unfinished session" in call_command("restore", tmp_path / "backup", "--unfinished=cancel")

        installation.prepare(print)
        assert "[stages" in (other.config_dir / "workflows" / "job.toml").read_text()
        assert approved.run().row.status == "cancelled"
        assert not approved.events("tool.started")
        assert Approval.objects.get(id=asked["id"]).status == "withdrawn"
        assert Grant.objects.get().revoked_at
        assert verify_database.verify().passed


@pytest.mark.parametrize("has_key", [False, True])
def test_a_command_that_reads_an_installation_never_makes_one(any_home, tmp_path, request, has_key):
    other = elsewhere(any_home, request)
    if has_key:
        other.data_dir.mkdir()
        (other.data_dir / "secret").write_text((any_home.data_dir / "secret").read_text())
    before = list(other.root.rglob("*"))
    readers = ["verify", "export", "attest", "rebuild", "user list", "token list", "user disable admin"]

    with other.in_use():
        for command in (*readers, f"backup {tmp_path / 'backup'}", f"replay {'0' * 32}"):
            with pytest.raises(CommandError, match="There is no Correx installation"):
                call_command(*command.split())
        with pytest.raises(CommandError, match="Needs attention: database"):
            call_command("doctor")
        assert not other.database_url or connection.introspection.table_names() == []

    assert list(other.root.rglob("*")) == before
    assert not (tmp_path / "backup").exists()


def test_a_backup_leaves_the_schema_as_it_is(home, tmp_path):
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM django_migrations WHERE app = 'correx_site' AND name > '0002'")

    assert "Backed up" in succeeds(home, "backup", tmp_path / "backup")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_backup_leaves_no_key_and_the_next_clears_up(postgres_home, tmp_path, stop):
    folder, dump = tmp_path / "backups", tmp_path / "pg_dump"
    dump.write_text(f"#!/bin/sh\ntouch {tmp_path}/dumping\nwhile kill -0 $PPID; do sleep 0.1; done\n")
    dump.chmod(0o700)
    slow = child_environment(postgres_home) | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    with subprocess.Popen([*CORREX, "backup", folder / "monday"], env=slow) as backup:
        wait_until((tmp_path / "dumping").exists)
        backups.back_up(folder / "meanwhile", print)
        assert len(list(folder.iterdir())) == 2
        backup.send_signal(stop)

    assert backup.returncode
    assert list(folder.rglob("secret")) == [folder / "meanwhile" / "secret"]
    assert len(list(folder.iterdir())) == (2 if stop == signal.SIGKILL else 1)
    backups.back_up(folder / "tuesday", print)
    assert sorted(path.name for path in folder.iterdir()) == ["meanwhile", "tuesday"]


def test_backup_and_restore_overwrite_nothing_and_name_the_cause(home, tmp_path, request):
    backup, other = tmp_path / "backup", elsewhere(home, request)
    backups.back_up(backup, print)
    for folder, cause in (
        (backup, "exists"),
        (home.config_dir / "in", "inside"),
        (backup / "secret/x", "Cannot"),
    ):
        with pytest.raises(backups.BackupFailed, match=cause):
            backups.back_up(folder, print)

    with other.in_use():
        with pytest.raises(backups.BackupFailed, match="not a whole folder"):
            backups.begin_restore(tmp_path, print)
        assert not other.data_dir.exists()
        other.data_dir.mkdir()
        (other.data_dir / "secret").write_text("ab" * 32)
        with pytest.raises(backups.BackupFailed, match="another installation's key"):
            backups.begin_restore(backup, print)
        assert [path.name for path in other.data_dir.iterdir()] == ["secret"]
        (backup / "correx.sqlite3").write_bytes(b"")
        with pytest.raises(backups.BackupFailed, match="not a whole folder"):
            backups.begin_restore(backup, print)


def test_postgresql_is_restored_and_backed_up_by_an_ordinary_role_with_a_password(
    postgres_home, postgres, tmp_path
):
    password, name, rules = (
        "p@ss w/é'rd",
        postgres.create_database(),
        postgres.folder / "data" / "pg_hba.conf",
    )
    rules.write_text(f"host {name} guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE ROLE guarded LOGIN PASSWORD $${password}$$")
        cursor.execute(f"ALTER DATABASE {name} OWNER TO guarded")
        cursor.execute("SELECT pg_reload_conf()")
    accounts.user("operator", "operator")
    backups.back_up(tmp_path / "first", print)
    url = postgres.url(name).replace("correx@", f"guarded:{quote(password, safe='')}@")

    with Home(tmp_path / "guarded", url).in_use():
        call_command("restore", tmp_path / "first", "--unfinished=resume")
        assert "OK: 1 event" in str(verify_database.verify())
        backups.back_up(tmp_path / "second", print)
    with (
        Home(tmp_path / "guarded", postgres.url(name).replace("correx@", "guarded@")).in_use(),
        pytest.raises(backups.BackupFailed, match="no password supplied"),
    ):
        backups.back_up(tmp_path / "third", print)


def test_moving_to_postgresql_keeps_every_hash_user_and_token(home, postgres, tmp_path):
    history, moved = make_history(home), Home(home.root, postgres.url(postgres.create_database()))
    token = accounts.token("approver-1")
    User.objects.update(password="md5$salt$digest")
    file, running = home.data_dir / "correx.sqlite3", FileLock(home.data_dir / "runner.lock")
    with moved.in_use(), running, pytest.raises(move_database.MoveRefused, match="Stop it first"):
        move_database.move(file, print, unwatched)
    (tmp_path / "attestation.json").write_text(verify_database.attest())
    before = b"".join(export.export("jsonl"))

    assert "OK: " in succeeds(moved, "move-database")

    with pytest.raises(IntegrityError, match="moved to PostgreSQL"):
        append_unknown(history.release.id)
    with pytest.raises(CorrexError, match="Set DATABASE_URL"):
        installation.prepare(print)
    with moved.in_use():
        with pytest.raises(move_database.MoveRefused, match="has been moved already"):
            move_database.move(file, print, unwatched)
        assert b"".join(export.export("jsonl")) == before
        assert accounts.user("approver-1").password == "md5$salt$digest"
        assert accounts.user("newcomer", "auditor").id > accounts.user("approver-2").id
        assert bearer(token).get("/approvals").status_code == 200
        assert history.waiting.decide().run().row.status == "completed"
        assert verify_database.verify(attestation_paths=[tmp_path / "attestation.json"]).passed
        assert store.load(history.release.id)[-1].type == "session.completed"
