"""The commands as the guide to audits gives them."""

import json
import shlex

import pytest
from django.core.management import CommandError, call_command

from tests.support import manual
from tests.support.homes import Home, tampering
from tests.support.server import run_correx


def documented(step):
    [script] = manual.examples(f"guides/answer-an-audit#{step}", "sh")
    return script.splitlines()


def run_line(home, line, folder, **words):
    command, _, target = line.partition("#")[0].partition(">")
    done = run_correx(home, *(words.get(word, word) for word in shlex.split(command)[1:]), cwd=folder)
    assert done.returncode == 0, done.stderr
    if target:
        (folder / target.strip()).write_text(done.stdout)
    return done.stdout


def test_an_auditor_verifies_an_export_with_no_installation_and_none_is_made(home, streams, tmp_path):
    stream, desk = streams()[0], tmp_path / "desk"
    desk.mkdir()
    *on_the_server, anywhere = documented("2. Hand over a log that can be verified")
    key, *_ = (run_line(home, line, desk).strip() for line in on_the_server)
    nowhere = Home(desk, "postgres://nobody@127.0.0.1:1/none")
    files = sorted(desk.iterdir())

    assert run_line(nowhere, anywhere, desk, KEY=key).startswith("OK: ")
    assert sorted(desk.iterdir()) == files

    export = desk / "log.jsonl"
    export.write_text(export.read_text().replace("first", "forged", 1))
    failed = run_correx(nowhere, "verify", export)
    assert (failed.returncode, failed.stderr) == (1, "CommandError: Verification failed.\n")
    assert f"Session {stream}, sequence 1: " in failed.stdout


def test_the_database_commands_print_their_result_and_fail_with_the_place(home, streams, capsys):
    stream = streams()[0]
    call_command("export", f"--session={stream}", "--format=csv")
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line.split(",")[0]) for line in lines] == ["id", "1", "2", "3"]
    assert call_command("rebuild") == "Rebuilt the projections from 9 events; 0 rows corrected."
    with tampering() as cursor:
        cursor.execute("UPDATE events SET type = 'x' WHERE id = 3")

    with pytest.raises(CommandError, match="Verification failed"):
        call_command("verify")

    assert f"Session {stream}, sequence 3: " in capsys.readouterr().out
