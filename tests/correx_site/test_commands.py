"""The commands. Most run in this process; those about the program itself run as a child."""

import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from correx_site.accounts import services
from correx_site.operations import first_start
from tests.support import accounts
from tests.support.server import CORREX, child_environment, run_correx
from tests.support.services import free_port

WORKFLOW = """
id = "greet"
title = "Greet"
start = "say"

[stages.say]
kind = "set"
values = { text = "'héllo'" }
"""


def correx(*arguments):
    """Standard output, and the line that it failed with, if it did."""
    output = io.StringIO()
    try:
        call_command(*map(str, arguments), stdout=output)
    except CommandError as error:
        return output.getvalue(), str(error)
    return output.getvalue(), None


@pytest.fixture
def no_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfpiped password\r\n")))


def test_the_overview_lists_every_command_and_touches_nothing(home, tmp_path):
    result = run_correx(home, env={"CORREX_DATA_DIR": str(tmp_path / "none")})

    assert {"serve", "user", "token", "validate", "doctor"} <= set(
        re.findall(r"^  (\w+)", result.stdout, re.M)
    )
    assert not (tmp_path / "none").exists()


def test_a_token_is_alone_on_standard_output_and_works(home):
    assert (
        run_correx(home, "user", "add", "operator", "--role", "operator", "--role", "approver").stdout == ""
    )

    [secret] = run_correx(home, "token", "create", "operator", "--expires", "30d").stdout.splitlines()

    client = Client(headers={"Authorization": f"Bearer {secret}"})
    assert client.get("/schema").status_code == 200
    assert correx("user", "list")[0].split()[5:] == ["operator", "approver,operator", "active", "no", "-"]
    listing, _ = correx("token", "list")
    assert secret not in listing
    assert correx("token", "revoke", listing.splitlines()[1].split()[0]) == ("", None)
    assert client.get("/schema").status_code == 401
    assert correx("token", "revoke", secret) == ("", None)
    assert correx("token", "list", "operator")[0].split()[-2:] == ["revoked", "all"]


@pytest.mark.parametrize(("flags", "status"), [((), 403), (("--can-approve",), 200)])
def test_a_token_decides_only_if_it_was_made_to(home, flags, status):
    accounts.user("approver-1", "approver")
    secret = correx("token", "create", "approver-1", *flags)[0].strip()
    request = accounts.api("ci", "operator").post("/approvals", json={"message": "Go?"}).json()

    decided = accounts.JsonClient(headers={"Authorization": f"Bearer {secret}"}).post(
        f"/approvals/{request['id']}/decision", json={"decision": "approve", "digest": request["digest"]}
    )

    assert decided.status_code == status


def test_manage_py_is_the_same_program(home):
    accounts.user("approver-1", "approver")
    command = [sys.executable, Path(__file__).parents[2] / "manage.py", "user", "list"]

    listing = subprocess.check_output(command, env=child_environment(home), text=True)

    assert "approver-1" in listing
    assert listing == run_correx(home, "user", "list").stdout


def test_on_a_terminal_a_new_user_is_asked_for_a_password(home):
    terminal, child_side = pty.openpty()
    command = [*CORREX, "user", "add", "approver-1", "--role", "approver"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_side)
    with subprocess.Popen(command, env=child_environment(home), start_new_session=True, **streams) as child:
        os.close(child_side)
        for prompt in (b"Password", b"Again"):
            while prompt not in os.read(terminal, 1000):
                pass
            os.write(terminal, b"a typed password\n")
    os.close(terminal)

    assert child.returncode == 0
    assert services.find_user("approver-1").check_password("a typed password")


def test_a_password_can_be_piped_from_a_windows_file(home, no_terminal):
    correx("user", "add", "approver-1", "--role", "approver")

    assert correx("user", "password", "approver-1") == ("", None)

    assert services.find_user("approver-1").check_password("piped password")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["user", "add", "a", "--role", "boss"], "invalid choice"),
        (["user", "disable", "nobody"], "no user 'nobody'"),
        (["user", "add", "caf\udce9", "--role", "admin"], "cannot be a user's name"),
        (["token", "create", "caf\udce9"], "no user"),
        (["token", "create", "nobody", "--expires", "30"], "--expires"),
        (["token", "revoke", "what"], "neither a token"),
        (["serve", "--port", "70000"], "--port"),
    ],
)
def test_a_bad_argument_gets_a_line_that_names_it(home, no_terminal, arguments, cause):
    assert cause in correx(*arguments)[1]


def test_a_full_disk_gets_one_line(home):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [*CORREX, "user", "list"],
            env=child_environment(home),
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )

    assert (result.returncode, result.stderr) == (1, "The disk is full.\n")


def test_djangos_own_account_commands_point_to_the_ones_that_are_logged(home):
    result = run_correx(home, "createsuperuser")

    assert (result.returncode, result.stderr) == (1, "Use `correx user add NAME --role admin`.\n")


def test_a_first_starts_files_are_valid_as_written_and_with_every_example_switched_on(home):
    first_start.write_starter_files(lambda line: None)
    as_written, failure = correx("validate")
    assert failure is None
    assert "policy.toml" in as_written
    assert "/workflows/" in as_written

    for name in ("config.toml", "policy.toml"):
        text = (home.config_dir / name).read_text()
        home.write(name, re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.M))

    assert correx("validate") == (as_written, None)


def test_the_starter_config_shows_every_table(home):
    from events_app.common.config.sections import parse_config

    shown = re.findall(r"^# \[+(\w+)", (first_start.STARTER_FILES / "config.toml").read_text(), re.M)

    assert set(shown) == set(parse_config("", "config.toml"))


def test_validate_names_the_file_and_field_of_every_fault(home):
    home.write("config.toml", "[tools]\nsandbx = 'off'")
    home.write("policy.toml", "[[rules]]\ntool = 'shell'\naction = 'alow'")
    home.write("workflows/good.toml", WORKFLOW)
    home.write("workflows/bad.toml", WORKFLOW.replace("greet", "bad") + 'next = "nowhere"')
    home.write("workflows/guided/workflow.yaml", "id: [")

    output, failure = correx("validate")

    assert failure == "Found 4 faults."
    for fault in (
        "config.toml: tools.sandbx",
        "policy.toml: rules",
        "bad.toml: stages.say.next",
        "workflow.yaml",
    ):
        assert re.search(rf"^FAULT .*{fault}", output, re.M)
    assert re.search(r"^ok .*good.toml$", output, re.M)


def test_validate_takes_files_and_folders_from_anywhere(home, tmp_path):
    repository = tmp_path / "dépôt"
    (repository / "workflows").mkdir(parents=True)
    files = {
        "config.toml": "[tools]\nsandbox = 'off'\n",
        "strict.toml": "[[rules]]\ntool = 'shell'\naction = 'deny'\n",
        "workflows/policy-review.toml": WORKFLOW,
    }
    for name, text in files.items():
        (repository / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    for path, count in [
        (repository, 2),
        (repository / "workflows", 1),
        *((repository / name, 1) for name in files),
    ]:
        output, failure = correx("validate", path)
        assert (failure, output.count("ok  ")) == (None, count), output


def test_validate_refuses_a_path_with_nothing_to_check(home, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").touch()

    output, failure = correx("validate", tmp_path / "absent.toml", tmp_path / "empty", tmp_path / "notes.txt")

    assert failure == "Found 3 faults."
    assert "No such file" in output


def test_doctor_reports_each_part_and_goes_on_after_one_fails(home):
    (home.data_dir / "secret").write_text("0" * 64)
    home.write("policy.toml", "rules = 1")

    result = run_correx(home, "doctor", env={"REDIS_URL": f"redis://127.0.0.1:{free_port()}"})

    found = {name: state for state, name in re.findall(r"^(ok|FAILED) +([^:]+):", result.stdout, re.M)}
    assert result.returncode == 1
    assert [found[part] for part in ("database", "key", "redis", "files")] == ["ok"] + ["FAILED"] * 3
    assert "sandbox" in found
    assert "Traceback" not in result.stderr


def test_the_first_password_stays_out_of_the_journal(home, monkeypatch, capfd):
    output = os.fstat(sys.stdout.fileno())
    assert "hunter2" in first_start.hand_over("hunter2")
    monkeypatch.setenv("JOURNAL_STREAM", f"{output.st_dev}:{output.st_ino}")

    line, file = first_start.hand_over("hunter2"), home.data_dir / "first-password"

    assert ("hunter2" in line, str(file) in line) == (False, True)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("hunter2\n", 0o600)
