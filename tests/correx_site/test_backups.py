"""The commands of docs/backup.md, on real servers."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connection

from correx_site import backups
from events_app import store
from events_app.audit import database, exporting
from tests.events_app.audit.history import WRITE, append_unknown, make_history
from tests.support import accounts
from tests.support.homes import Home
from tests.support.server import PASSWORD, Server, run_correx
from tests.support.sessions import save_workflow, start


def succeeds(home, *arguments):
    done = run_correx(home, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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
        (tmp_path / "attestation.json").write_text(database.attest())
        writer = pool.submit(keep_writing)
        try:
            succeeds(any_home, "backup", backup)
        finally:
            done.set()
        writer.result()

    assert "OK: " in succeeds(other, "restore", backup, "--unfinished", "resume")

    private = [backup, backup / "secret", other.data_dir / "secret", *backup.glob("correx.*")]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private)
    assert (other.config_dir / "workflows" / "job.toml").exists()
    with other.in_use(), Server(other) as server:
        client, [pending] = server.client(), waiting.requests()
        decision = {"decision": "approve", "digest": pending.terms.digest}
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.post(f"/approvals/{pending.approval_id}/decision", json=decision).status_code == 200
        waiting.wait_for("completed")
        assert database.verify(attestation_path=tmp_path / "attestation.json").passed
        with pytest.raises(IntegrityError, match="append-only"), connection.cursor() as cursor:
            cursor.execute("DELETE FROM events")
        with pytest.raises(backups.BackupFailed, match=r"exists|has tables"):
            backups.restore(backup, print)


def test_a_restore_can_cancel_what_would_otherwise_run_again(home, tmp_path, request):
    save_workflow(home, WRITE)
    approved, other = start().run().decide(), elsewhere(home, request)
    backups.back_up(tmp_path / "backup", print)

    said = succeeds(other, "restore", tmp_path / "backup", "--unfinished", "cancel")

    assert "1 unfinished session cancelled" in said
    with other.in_use():
        assert approved.run().row.status == "cancelled"
        assert not approved.events("tool.started")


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
            backups.restore(tmp_path, print)
        assert not other.data_dir.exists()
        other.data_dir.mkdir()
        (other.data_dir / "secret").write_text("ab" * 32)
        with pytest.raises(backups.BackupFailed, match="another installation's key"):
            backups.restore(backup, print)
        assert [path.name for path in other.data_dir.iterdir()] == ["secret"]


def test_moving_to_postgresql_keeps_every_hash_user_and_token(home, postgres, tmp_path):
    history, moved = make_history(home), Home(home.root, postgres.url(postgres.create_database()))
    with Server(home) as server:
        token = server.token("approver-1")
        server.password("approver-1")
        assert "Stop it first" in run_correx(moved, "move-database").stderr
    (tmp_path / "attestation.json").write_text(database.attest())
    before = b"".join(exporting.export("jsonl"))

    assert "OK: " in succeeds(moved, "move-database")

    with pytest.raises(IntegrityError, match="moved to PostgreSQL"):
        append_unknown(history.release.id)
    assert "Set DATABASE_URL" in run_correx(home, "attest").stderr
    assert "has been moved already" in run_correx(moved, "move-database").stderr
    with moved.in_use():
        assert b"".join(exporting.export("jsonl")) == before
        assert accounts.user("approver-1").check_password(PASSWORD)
        assert accounts.user("newcomer", "auditor").id > accounts.user("approver-2").id
        assert (
            accounts.JsonClient(headers={"Authorization": f"Bearer {token}"}).get("/approvals").status_code
            == 200
        )
        history.waiting.decide()
        with Server(moved):
            history.waiting.wait_for("completed")
        assert database.verify(attestation_path=tmp_path / "attestation.json").passed
        assert store.load(history.release.id)[-1].type == "session.completed"
