import random
from contextlib import closing

import pytest

from events_app import store
from events_app.common import masking
from events_app.common.config import sections
from events_app.models import Artifact
from sessions_app.tools.output import Capture
from tests.approvals_app.receiver import Receiver
from tests.sessions_app.streams.sockets import opened
from tests.support.model import call, say
from tests.support.server import Server, run_correx
from tests.support.services import wait_until
from tests.support.sessions import save_workflow, start

SECRET = "s3cr3t-välue-0123456789"
KEY_FILE = (
    "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj\n-----END-----"
)


@pytest.fixture
def secretive(bench, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", f"{SECRET}\n")
    monkeypatch.setenv("KEY_FILE", KEY_FILE)
    bench.configure('[secrets]\nenv = ["DEPLOY_TOKEN", "KEY_FILE", "NOT_SET"]\n[tools]\nmax_output = 1000')
    bench.write("settings", f"token = {SECRET}\nmode = old\n")
    return bench


def pieces_of(text, secret=SECRET):
    return [secret[at : at + 5] for at in range(len(secret) - 4) if secret[at : at + 5] in text]


def test_however_output_is_chunked_and_cut_no_part_of_a_secret_is_left(secretive):
    chance = random.Random(4)
    for _ in range(300):
        text = "".join(chance.choices([SECRET, "x", "é" * 7, "\n", "s3c"], k=chance.randrange(30)))
        data, capture, whole = text.encode(), Capture(chance.randrange(10, 200)), Capture(10_000)
        while data:
            size = chance.randrange(1, 40)
            capture.feed(data[:size])
            whole.feed(data[:size])
            data = data[size:]

        assert not pieces_of(capture.text())
        assert whole.text() == text.replace(SECRET, "[secret:DEPLOY_TOKEN]")


def test_no_tool_shows_part_of_a_secret_where_it_cuts(secretive):
    secretive.write(
        "long.py", f"# {'x' * 110}{SECRET}\n{'y' * 490}{SECRET}{'z' * 2000}\n{'w' * 290}{SECRET}\n"
    )
    shown = [
        secretive.result("read_file", path="long.py", offset=2),
        secretive.result("shell", command="sed -n 2p long.py"),
        secretive.result("search", pattern="^w"),
        secretive.result("repo_map"),
        secretive.inspect("edit_file", path="settings", old="old", new="new"),
    ]

    assert all("[secr" in str(each) for each in shown)
    assert not pieces_of(str(shown))


def test_a_key_of_several_lines_is_masked_when_its_lines_are_parted(secretive):
    secretive.write("key", KEY_FILE.replace("\n", "\r\n"))
    assert "MIIEv" not in secretive.result("shell", command="cat -n key")["stdout"]


def test_a_secret_cannot_be_guessed_by_searching_or_split_by_editing(secretive):
    assert secretive.result("search", pattern="s3cr3t")["matches"] == []
    assert "overlaps a secret" in secretive.failure("edit_file", path="settings", old="s3cr3t", new="s3 cr3t")


def test_an_edit_keeps_a_secret_and_a_write_does_not_replace_it_with_its_label(secretive):
    secretive.result("edit_file", path="settings", old="old", new="new")
    seen = secretive.result("read_file", path="settings")["content"]

    assert "would overwrite" in secretive.failure("write_file", path="settings", content=seen)
    assert (secretive.root / "settings").read_text() == f"token = {SECRET}\nmode = new\n"


def test_a_named_secret_too_short_to_mask_is_a_fault_and_a_short_provider_key_is_left(
    home, model, monkeypatch
):
    monkeypatch.setenv("SHORT", "none")
    home.write("config.toml", model.config(api_key_env="SHORT"))
    assert masking.current_secrets() == {}

    home.write("config.toml", '[secrets]\nenv = ["SHORT"]')
    [fault] = sections.faults()
    assert "SHORT is too short to mask" in fault.message


def test_a_secret_cannot_be_rebuilt_from_anything_that_leaves_the_server(home, model):
    """A provider's key is printed in two writes, said letter by letter, and put in a command."""
    key = "sk-Zq7xWv3pLm9tRk2hJy"
    model.script(
        call("shell", command="head -c 9 key; sleep 0.1; tail -c +10 key"),
        call("shell", command=f"echo {key}"),
        say("It is ", *key),
    )
    work = '[stages.work]\nkind = "agent"\nprompt = "Look."\ntools = ["shell"]\nnext = "tell"'
    save_workflow(home, f'{work}\n[stages.tell]\nkind = "approval"\nmessage = "{{{{ stages.work.text }}}}"')
    env = {"LOCAL_KEY": key, "HOOK_SECRET": "whsec_" + "a" * 32}
    with closing(Receiver()) as receiver:
        targets = f"""
            [notifications.team]
            url = "json://{receiver.address}/team"
            [webhooks.hook]
            url = "http://{receiver.address}/hook"
            secret_env = "HOOK_SECRET"
        """
        home.write("config.toml", model.config(api_key_env="LOCAL_KEY") + targets)
        with Server(home, env=env) as server:
            session, frames = start(), []
            (session.workspace / "key").write_text(key)
            with opened(
                server, f"/sessions/{session.id}/stream", server.token("reader", "auditor")
            ) as client:
                for count in (1, 2, 3):
                    frames += client.until_type("approval.requested")
                    wait_until(lambda count=count: len(receiver.taken("/team")) == count)
                    session.decide()
                frames += client.until_type("session.completed")
            wait_until(lambda: "session.completed" in str(receiver.taken("/hook")))

    assert f"{server.url}/ui/inbox/" in receiver.taken("/team")[0]["message"]
    said = "".join(frame["text"] for frame in frames if frame["type"] == "delta")
    assert said == "It is [secret:LOCAL_KEY]"
    export = run_correx(home, "export").stdout
    artifacts = [bytes(content) for content in Artifact.objects.values_list("content", flat=True)]
    for place in (frames, export, artifacts, model.requests):
        assert "[secret:LOCAL_KEY]" in str(place)
        assert not pieces_of(str(place), key)
    assert not pieces_of(f"{receiver.posts}{server.log}", key)


def test_odd_bytes_in_output_and_file_names_are_stored_and_the_log_still_loads(any_home, model):
    any_home.write("config.toml", model.config())
    tools = '["shell", "list_dir", "search", "repo_map", "read_file"]'
    save_workflow(any_home, f'[stages.work]\nkind = "agent"\nprompt = "Look."\ntools = {tools}')
    odd = r"printf 'a\0b\377\355\240\200'; printf 'caf\351\n' | tee latin $'bad\377name' $'new\nline' >&2"
    model.script(
        call("shell", command=odd),
        call("list_dir"),
        call("search", pattern="caf"),
        call("repo_map"),
        call("read_file", path="latin"),
        say("Done."),
    )
    session = start()
    (session.workspace / ".gitignore").write_bytes(b"\xff*\n[z-a]\n!\n\\\n")

    assert session.run().decide().run().row.status == "completed"

    shell, listing, search, mapped = session.payloads("tool.completed")
    assert shell.result["stdout"].startswith("a\0b⟨0xFF⟩")
    assert [change.path for change in shell.receipt.changed] == ["bad\\xffname", "latin", "new\nline"]
    assert "bad\\xffname" in listing.result["entries"]
    assert len(search.result["matches"]) == 3
    assert len(mapped.result["map"].splitlines()) == 4
    assert "UTF-8" in session.payloads("tool.failed")[0].message
    assert all(store.read_artifact(done.receipt.output) for done in (shell, listing, search, mapped))
