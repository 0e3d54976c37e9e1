import json
import random
import shutil
import sys
from pathlib import Path

import pytest

from sessions_app.tools.builtin import lsp
from tests.support.model import call, say
from tests.support.services import missing, npm_program
from tests.support.sessions import save_workflow, start


def serving(command, more=""):
    return f'[language_servers.own]\ncommand = {json.dumps(command)}\nextensions = [".py"]\n{more}\n'


@pytest.fixture
def ruff():
    return shutil.which("ruff", path=Path(sys.executable).parent) or missing("ruff is not installed")


def test_real_ruff_reports_on_a_file_from_inside_the_sandbox(sandboxed, ruff):
    sandboxed.configure(serving([ruff, "server"]))
    sandboxed.write("a b/é.py", "\ufeff# note\r\nprint(missing)\r\n")
    proposed = sandboxed.inspect("diagnostics", path="a b/é.py")

    pulled, completed = sandboxed.execute(proposed)

    assert (proposed.tier, proposed.sandboxed) == ("T1", True)
    assert [(found.code, found.line, found.column) for found in pulled.diagnostics] == [("F821", 2, 7)]
    assert completed.result["diagnostics"][0]["message"].startswith("Undefined name")


def test_a_stage_that_asks_gets_diagnostics_after_an_edit_and_replay_starts_nothing(sandboxed, ruff, model):
    sandboxed.configure(model.config() + "\n" + serving([ruff, "server"]))
    stage = '[stages.work]\nkind = "agent"\nprompt = "Write."\ntools = ["write_file"]\ndiagnostics = true'
    save_workflow(sandboxed.home, stage)
    model.script(call("write_file", path="a.py", content="print(missing)\n"), say("Done."))

    session = start().run().decide().run()
    sandboxed.configure('[tools]\nsandbox = "off"\n' + serving(["touch", str(sandboxed.root / "started")]))

    assert session.state.status == "completed"
    assert session.payloads("diagnostics.pulled")[0].diagnostics[0].code == "F821"
    assert "F821" in str(model.requests[1])
    assert not (sandboxed.root / "started").exists()


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("", "No language server is configured"),
        (serving(["no-such-server"]), "not installed"),
        (serving(["sh", "-c", "echo broken >&2"]), "exited. broken"),
        (serving(["sleep", "60"], 'timeout = "0.3s"'), "time limit"),
        (serving(["yes"]), "no usable length"),
        (serving(["true"], '[tools]\nbubblewrap = "false"'), "no sandbox"),
    ],
)
def test_an_edit_succeeds_and_records_why_diagnostics_were_skipped(sandboxed, config, reason):
    sandboxed.configure(config)
    sandboxed.within(diagnose_edits=True)

    pulled, completed = sandboxed.execute(sandboxed.inspect("write_file", path="a.py", content="x = 1\n"))

    assert reason in pulled.skipped
    assert completed.result["changed"]


def framed(message):
    body = json.dumps(message, ensure_ascii=False).encode()
    return b"Content-Type: x\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


def test_a_server_that_only_publishes_is_heard_and_with_no_sandbox_it_counts_as_running_code(bench):
    found = {"range": {"start": {"line": 0, "character": 0}}, "message": "Wrong", "severity": 2}
    published = {"uri": bench.write("a.py", "").as_uri(), "diagnostics": [found]}
    replies = [
        {"id": "initialize", "result": {"capabilities": {}}},
        {"id": 1, "method": "workspace/configuration"},
        {"method": "textDocument/publishDiagnostics", "params": published},
    ]
    bench.write("replies", b"".join(map(framed, replies)))
    bench.configure(serving(["cat", "replies"], '[tools]\nsandbox = "off"'))

    assert bench.inspect("diagnostics", path="a.py").tier == "T3"
    assert bench.result("diagnostics", path="a.py")["diagnostics"][0]["severity"] == "warning"


def test_messages_are_read_however_they_are_chunked_and_damage_is_a_clear_failure():
    chance = random.Random(7)
    for trial in range(400):
        sent = [{"text": "é\r\n" * chance.randrange(9)} for _ in range(3)]
        stream, buffer, received = bytearray(b"".join(map(framed, sent))), bytearray(), []
        if is_damaged := trial % 2:
            stream[chance.randrange(len(stream))] = chance.randrange(256)
        try:
            while stream:
                size = chance.randrange(1, 50)
                buffer, stream = buffer + stream[:size], stream[size:]
                received += iter(lambda buffer=buffer: lsp.take_message(buffer), None)
        except lsp.ServerFailed:
            assert is_damaged
        assert is_damaged or received == sent


def test_the_real_typescript_server_is_heard_to_its_last_word(sandboxed):
    program = npm_program("typescript-language-server")
    visible = [str(Path(program).parents[1]), str(Path(shutil.which("node")).resolve().parents[1])]
    tools = f"[tools]\nread_only = {json.dumps(visible)}"
    sandboxed.configure(serving([program, "--stdio"], f'timeout = "3m"\n{tools}').replace(".py", ".ts"))
    sandboxed.write("a.ts", 'const n: number = "text";\n')

    result = sandboxed.result("diagnostics", path="a.ts")

    assert "2322" in [found["code"] for found in result["diagnostics"]], result


@pytest.mark.parametrize(
    ("script", "total", "skipped"),
    [("cat first; sleep 0.3; cat last", 1, ""), ("cat first; exit 1", 0, "exited")],
)
def test_a_first_clean_report_is_not_taken_for_the_answer(bench, script, total, skipped):
    def report(*found):
        params = {"uri": bench.write("a.py", "").as_uri(), "diagnostics": found}
        return framed({"method": "textDocument/publishDiagnostics", "params": params})

    bench.write("first", framed({"id": "initialize", "result": {}}) + report())
    bench.write("last", report({"range": {"start": {"line": 0, "character": 0}}, "message": "Wrong"}))
    bench.configure(serving(["sh", "-c", script], '[tools]\nsandbox = "off"'))

    result = bench.result("diagnostics", path="a.py")

    assert result["total"] == total
    assert skipped in (result["skipped"] or "")
