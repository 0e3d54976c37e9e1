import os
import time
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine

from approvals_app.bodies import OutsideRequest
from approvals_app.models import Approval
from approvals_app.requests import outside
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.config import sections
from events_app.common.errors import BadInput
from events_app.payloads.tools import Receipt, ToolCompleted
from sessions_app.erasure import finding, retention
from sessions_app.models import Session
from sessions_app.tools.sandbox import journal
from tests.sessions_app.erasure.marked import (
    MARK,
    admin,
    assert_sound,
    erase,
    every_row,
    files_holding,
    noted,
)
from tests.sessions_app.streams.sockets import opened
from tests.support.homes import tampering
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import operator, save_workflow, start

WRITE = """
    [stages.write]
    kind = "tool"
    tool = "write_file"
    args = { path = "a.txt", content = "a" }
    next = "again"

    [stages.again]
    kind = "tool"
    tool = "write_file"
    args = { path = "b.txt", content = "b" }
"""
DAY = timedelta(days=1)


def test_a_folder_is_made_when_first_needed_and_never_again_once_retention_removed_it(home):
    save_workflow(home, WRITE)
    idle, waiting = noted(home, "Nobody"), start().run().decide().run()
    failed = start().run().decide().run().decide("reject").run()
    folders = [Path(each.row.workspace_path) for each in (idle, waiting, failed)]
    (folders[2] / "link").symlink_to(folders[1])
    folders[2].chmod(0o500)

    retention.remove_folders(DAY)
    assert [folder.exists() for folder in folders] == [False, True, True]
    with time_machine.travel(time.time() + DAY.total_seconds()):
        retention.remove_folders(DAY)

    assert list(folders[1].parent.iterdir()) == [folders[1]]
    assert (folders[1] / "a.txt").exists()
    assert (failed.resume().run().row.failure_reason, folders[2].exists()) == ("workspace_unavailable", False)


def with_copied_history(workflow_id="job"):
    """An ended session, and the copy of a git pack that the sandbox keeps to hide a file in its folder."""
    session = start(workflow_id).run().decide().run().decide().run()
    kept = journal.kept_for(Path(session.row.workspace_path, ".git/objects"))
    kept.mkdir(parents=True)
    (kept / "copy.pack").write_text(MARK)
    return session


def test_the_sandboxs_copies_go_with_a_folder_and_with_an_erasure(home, tmp_path):
    (tmp_path / "site").mkdir()
    home.write("config.toml", f'[workspaces.site]\npath = "{tmp_path / "site"}"')
    save_workflow(home, WRITE)
    save_workflow(home, WRITE, id="in-site", top='workspace = "site"')
    with_copied_history()
    retention.remove_folders(timedelta(0))
    assert not files_holding(home.data_dir, MARK)

    named, interrupted = with_copied_history("in-site"), with_copied_history()
    # As retention leaves it if the server is killed in the middle.
    folder = Path(interrupted.row.workspace_path)
    (folder.rename(folder.with_name(f".removing-{folder.name}")) / "a.txt").write_text(MARK)
    erase(named.id, interrupted.id)

    assert not files_holding(home.data_dir, MARK)
    assert (tmp_path / "site/a.txt").exists()


def test_content_is_erased_once_it_is_old_enough_and_a_damaged_session_holds_up_no_other(any_home):
    any_home.write("policy.toml", '[[rules]]\ntool = "refund"\naction = "allow"')
    save_workflow(any_home, WRITE)
    with time_machine.travel(time.time() - 2 * DAY.total_seconds()):
        damaged, old, live = noted(any_home, "Damaged"), noted(any_home, MARK), start().run()
        outside.ask(operator(), OutsideRequest(message=MARK, tool="refund"))
    young = noted(any_home, "Young")
    with tampering() as cursor:
        cursor.execute(
            "UPDATE events SET actor_name = 'nobody' WHERE id = %s", [damaged.row.started_event_id]
        )

    retention.erase_content(DAY)

    assert [bool(each.row.erased_at) for each in (damaged, old, live, young)] == [False, True, False, False]
    assert Approval.objects.get(kind="outside").erased_at
    assert MARK not in every_row()
    [erasure] = store.read(session_id=old.id, types=["content.erased"])
    assert (erasure.actor.name, erasure.payload.reason) == ("Correx", "[retention] keeps content for 1d.")


def test_both_ages_default_to_never(home):
    for text in ("", '[retention]\nworkspaces = "never"\ncontent = "never"'):
        home.write("config.toml", text)
        assert (dict(retention.RETENTION.current()), sections.faults()) == (
            {"workspaces": None, "content": None},
            (),
        )
    home.write("config.toml", "[retention]\ncontent = 30")
    assert "retention.content" in str(sections.faults()[0])


def test_a_server_erases_by_age_and_its_sockets_say_so(home):
    session = noted(home, MARK)
    with Server(home) as server:
        token = server.token("auditor", "auditor")
        home.write("config.toml", '[retention]\ncontent = "1s"')
        wait_until(lambda: session.row.erased_at and not files_holding(home.data_dir, MARK))
        with opened(server, f"/sessions/{session.id}/stream?lastEventId=0", token) as socket:
            frames = socket.until_type("content.erased")
    assert [frame["erased"] for frame in frames if "sequence" in frame] == [True] * 4 + [False]
    assert "Traceback" not in server.log
    assert_sound()


def test_what_the_first_release_set_aside_goes_with_the_session_whose_command_made_it(home):
    session = noted(home, "Nobody")
    mine, older, other = (home.data_dir / "set-aside" / name for name in "abc")
    for shelf, name in ((mine, "secrets.env"), (older, "secrets.env"), (other, "other.env")):
        shelf.mkdir(parents=True)
        (shelf / name).write_text(MARK)
    os.utime(older, (0, 0))
    result = {"undone": "The policy guards these paths: secrets.env"}
    ended = ToolCompleted(call_id="1", tool="shell", result=result, receipt=Receipt(duration_ms=20))
    store.append(session.id, [ended], actor=SYSTEM, after=None)

    done = erase(session.id)

    assert [shelf.exists() for shelf in (mine, older, other)] == [False, True, True]
    assert "set-aside" in " ".join(done.not_removed)


def test_a_named_workspace_is_left_as_it_is_and_named(home, tmp_path):
    (site := tmp_path / "site").mkdir()
    home.write("config.toml", f'[workspaces.site]\npath = "{site}"')
    save_workflow(home, WRITE, top='workspace = "site"')
    session = start().run().decide().run().cancel()

    assert f"The workspace site ({site})" in " ".join(erase(session.id).not_removed)
    assert (site / "a.txt").exists()


@pytest.mark.parametrize(
    ("stored", "asked", "is_found"),
    [
        ("Renée Müller", "RENE\N{COMBINING ACUTE ACCENT}E müller ", True),
        ("x" * 2000 + 'a "quoted"\r\n  name', '"quoted" name', True),
        ('{"name": "M\\u00fcller"}', "Müller", True),
        ("order 104277", "104277", True),
        ("104277" + "a" * 58, "104277", False),
        ("100", "1_0", False),
    ],
    ids=["form", "artifact", "escaped", "number", "hash", "pattern"],
)
def test_find_takes_text_as_people_type_it(home, stored, asked, is_found):
    noted(home, stored)

    found = [holder.id for holder in finding.find(admin(), asked)]

    assert found == [Session.objects.get().id] * is_found
    with pytest.raises(BadInput):
        finding.find(admin(), " ")
