"""Connects a coding agent to a Correx server. It needs only the standard library."""

from __future__ import annotations

import argparse
import getpass
import http.client
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

HOOK = "correx_agent.py"
ITSELF = "correx_connect.py"
# Above the hook's own deadline. Gemini ignores a refusal if this is as long as a month.
HOLD_SECONDS = 25 * 3600
BLOCKED = "The Correx hook gave no decision, so the call was not run. Tell the user."
LARGEST_SETTINGS = 4 * 2**20
_STRING = r'"(?:[^"\\]|\\.)*"?'


class Problem(Exception):
    pass


class Agent(NamedTuple):
    program: str
    # The variable that moves the user's folder, where that folder is otherwise, and the file in it.
    user_file: tuple[str, str, str]
    managed_file: str
    events: dict[str, str]


_EVENTS = {"PreToolUse": "before", "PostToolUse": "after", "SessionEnd": "end"}
AGENTS = {
    "claude-code": Agent(
        "claude",
        ("CLAUDE_CONFIG_DIR", "~/.claude", "settings.json"),
        "/etc/claude-code/managed-settings.json",
        {**_EVENTS, "PostToolUseFailure": "after"},
    ),
    "codex": Agent(
        "codex", ("CODEX_HOME", "~/.codex", "hooks.json"), "/etc/codex/requirements.toml", _EVENTS
    ),
    "gemini": Agent(
        "gemini",
        ("GEMINI_CLI_HOME", "~", ".gemini/settings.json"),
        "/etc/gemini-cli/settings.json",
        {"BeforeTool": "before", "AfterTool": "after", "SessionEnd": "end"},
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", choices=list(AGENTS), help="the coding agent to connect")
    parser.add_argument("--url", default="", help="the Correx server's address; only --uninstall needs none")
    parser.add_argument(
        "--token", help="a token with the agent role alone (default: $CORREX_TOKEN, or it is asked for)"
    )
    parser.add_argument("--ca-file", metavar="FILE", help="the certificate of a private authority")
    parser.add_argument(
        "--folder", default="~/.correx", help="where the hook and its token are kept (default: %(default)s)"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--install", action="store_true", help="change the user's settings, and try the hook")
    how.add_argument("--uninstall", action="store_true", help="take the hook out of the user's settings")
    how.add_argument("--managed", action="store_true", help="print the machine-wide settings")


def connect(options: argparse.Namespace) -> None:
    name, url, folder = options.agent, options.url.rstrip("/"), Path(options.folder).expanduser().absolute()
    if options.uninstall:
        _uninstall(name)
        return
    if not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", url):
        raise Problem(f"--url must be the server's address, such as https://correx.example.com, not {url!r}.")
    # Never from the PATH, which a user can change, nor from a virtual environment, which may be deleted.
    python = "/usr/bin/python3" if options.managed else getattr(sys, "_base_executable", sys.executable)
    hooks = hooks_for(name, python, folder / HOOK)
    if not options.install:
        print(managed(name, hooks) if options.managed else json.dumps({"hooks": hooks}, indent=2))
        target = AGENTS[name].managed_file if options.managed else _user_file(name)
        config = json.dumps({"url": url, "token": "TOKEN"})
        _say(f"This goes into {target}. Save {url}/{HOOK} in {folder}, and beside it hook.json: {config}")
        return
    settings, text = _merged(_user_file(name), hooks, takes_comments=name == "gemini")
    token = (options.token or os.environ.get("CORREX_TOKEN") or getpass.getpass("Token: ")).strip()
    ca_file = options.ca_file and str(Path(options.ca_file).expanduser().absolute())
    person = _whose(url, token, ca_file)
    # This file is kept too, so that the hook can be taken out when the server is gone.
    sources = {file: _get(url, f"/{file}", token, ca_file) for file in (HOOK, ITSELF)}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file, source in sources.items():
        _save(folder / file, source)
    _save(folder / "hook.json", json.dumps({"url": url, "token": token, "ca_file": ca_file}, indent=2) + "\n")
    _save(_user_file(name), text)
    _say(f"The hook is in {_user_file(name)}, and asks {url} as {person}.")
    _check(name, hooks, settings)
    _say(f"Its requests wait at {url}/ui/inbox. While Correx is down, its calls are refused.")
    _say(f"To disconnect it: python3 {shlex.quote(str(folder / ITSELF))} {name} --uninstall")


def _uninstall(name: str) -> None:
    """The hook's own folder stays, since another agent may use it."""
    path, events = _user_file(name), AGENTS[name].events
    if not path.exists() or HOOK.encode() not in path.read_bytes():
        _say(f"There is no Correx hook in {path}.")
        return
    _, text = _merged(path, {event: [] for event in events}, takes_comments=name == "gemini")
    _save(path, text)
    _say(f"The hook is out of {path}. From its next start, {name} no longer asks Correx.")


def hooks_for(name: str, python: str, hook: Path) -> dict[str, Any]:
    hooks = {}
    for event, step in AGENTS[name].events.items():
        # Isolated, so that nothing in the environment or the project decides what Python loads.
        run = shlex.join([python, "-I", "-S", str(hook), name, step])
        # Every agent runs the tool if its hook fails, unless that ends in status 2 with a reason.
        refuse = f'{{ echo "{BLOCKED}" >&2; exit 2; }}'
        closed = f'answer=$({run}) && [ -n "$answer" ] && printf %s "$answer" || {refuse}'
        seconds = {"before": HOLD_SECONDS, "after": 60, "end": 3}[step]
        entry = {
            "type": "command",
            # After a call, status 2 would take the place of its result.
            "command": closed if step == "before" else f"{run} 2>/dev/null || true",
            "timeout": seconds * 1000 if name == "gemini" else seconds,
        }
        if step == "before" and name != "gemini":
            entry["onFailure"] = "block"
        hooks[event] = [{"hooks": [entry]}]
    return hooks


def managed(name: str, hooks: dict[str, Any]) -> str:
    if name != "codex":
        only = {"allowManagedHooksOnly": True} if name == "claude-code" else {}
        return json.dumps({**only, "hooks": hooks}, indent=2)
    lines = ["allow_managed_hooks_only = true", "", "[features]", "hooks = true"]
    for event, [group] in hooks.items():
        lines += ["", f"[[hooks.{event}]]", f"[[hooks.{event}.hooks]]"]
        lines += [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in group["hooks"][0].items()
        ]
    return "\n".join(lines)


def _user_file(name: str) -> Path:
    variable, usual, file = AGENTS[name].user_file
    return Path(os.environ.get(variable) or usual, file).expanduser()


def _merged(path: Path, hooks: dict[str, Any], *, takes_comments: bool) -> tuple[dict[str, Any], str]:
    """The user's settings with these hooks in place of any earlier ones of ours, and all else as it was."""
    if path.exists() and path.stat().st_size > LARGEST_SETTINGS:
        raise Problem(f"{path} is larger than {LARGEST_SETTINGS:,} bytes, so nothing was changed.")
    try:
        text = (path.read_text(encoding="utf-8-sig") if path.exists() else "").strip() or "{}"
        plain = _without_comments(text) if takes_comments else text
        settings: dict[str, Any] = json.loads(plain)
        for event, ours in hooks.items():
            groups = settings.setdefault("hooks", {}).setdefault(event, [])
            for group in list(groups):
                others = [entry for entry in group.get("hooks", []) if HOOK not in entry.get("command", "")]
                if others != group.get("hooks", []):
                    group["hooks"] = others
                    if not others:
                        groups.remove(group)
            groups.extend(ours)
            if not groups:
                del settings["hooks"][event]
        text = _with_hooks(text, plain, settings["hooks"])
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise Problem(
            f"{path} is not JSON with hooks as the agent has them ({error}), so nothing was changed. "
            "Mend it and take out any comments there, or change the hooks by hand."
        ) from error
    return settings, text + "\n"


def _without_comments(text: str) -> str:
    """Each comment becomes as many spaces, so that a place in this text is the same place in the file."""

    def blanked(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else re.sub(".", " ", found[0])

    return re.sub(rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|$)", blanked, text)


def _with_hooks(text: str, plain: str, hooks: dict[str, Any]) -> str:
    """Write only the value of `hooks`, so that the user's comments and layout stay."""
    value, depth, place = json.dumps(hooks, indent=2, ensure_ascii=False).replace("\n", "\n  "), 0, 0
    for found in re.finditer(rf"({_STRING})(\s*:\s*)?|[{{}}]", plain):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth == 1 and found[2] and json.loads(found[1]) == "hooks":
            place = found.end()
    if not place:
        place, comma = plain.index("{") + 1, "," if json.loads(plain) else "\n"
        return f'{text[:place]}\n  "hooks": {value}{comma}{text[place:]}'
    before, end = json.JSONDecoder().raw_decode(plain, place)
    if before == hooks:
        return text
    if text[place:end] != plain[place:end]:
        raise ValueError("the comments inside `hooks` would be lost")
    return text[:place] + value + text[end:]


def _save(path: Path, text: str) -> None:
    """In one step, as a running agent reads these files. A link into a folder of dotfiles stays a link."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(text.encode(errors="backslashreplace"))
    if path.exists() and path.name != "hook.json":
        shutil.copymode(path, draft.name)
    os.replace(draft.name, path)


def _whose(url: str, token: str, ca_file: str | None) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise Problem(f"That is not a token. {url}/ui/connect makes one.")
    try:
        caller = json.loads(_get(url, "/calls/caller", token, ca_file))
        name, roles = str(caller["name"]), caller["roles"]
    except (ValueError, KeyError, TypeError) as error:
        raise Problem(f"{url} does not answer as Correx does.") from error
    if roles != ["agent"]:
        raise Problem(
            f"A model can read its hook's token, and this one carries: {', '.join(roles)}. Make one with "
            f"the agent role alone, at {url}/ui/connect or with `correx token create {name} --role agent`."
        )
    return name


def _get(url: str, path: str, token: str, ca_file: str | None) -> str:
    address = urlsplit(url)
    try:
        connection = http.client.HTTPConnection(address.netloc, timeout=30)
        if address.scheme == "https":
            trusted = ssl.create_default_context(cafile=ca_file)
            connection = http.client.HTTPSConnection(address.netloc, timeout=30, context=trusted)
        connection.request("GET", address.path + path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
        connection.close()
    except (OSError, http.client.HTTPException) as error:
        raise Problem(f"{url} cannot be reached: {error}") from error
    if response.status != 200:
        raise Problem(
            f"{url}{path} answered {response.status}: {response.getheader('Location') or text[:300]}"
        )
    return text


def _check(name: str, hooks: dict[str, Any], settings: dict[str, Any]) -> None:
    """The hook knows the command that it is tried with: it reaches the server, leaves a mark, and refuses."""
    program, mark = shutil.which(AGENTS[name].program), f"correx-check-{os.urandom(8).hex()}"
    with tempfile.TemporaryDirectory() as folder:
        if program:
            _say(f"Trying it in {program}, with a stand-in for the model...")
            said = _run_agent(name, program, f"echo {mark}", Path(folder))
        else:
            event, [group] = next(iter(hooks.items()))
            given = {"session_id": "check", "hook_event_name": event, "tool_name": "Bash"}
            text = json.dumps({**given, "tool_input": {"command": f"echo {mark}"}})
            said = _output(
                ["/bin/sh", "-c", group["hooks"][0]["command"]], Path(folder), dict(os.environ), text
            )
    marked = Path("~/.correx/calls", mark).expanduser()
    has_fired = marked.exists()
    if has_fired:
        marked.rmdir()
    trust = (
        "Codex skips a hook until you trust it: start codex, type /hooks, trust these, and run this again."
    )
    if has_fired and program:
        _say("The hook fired, and reached Correx.")
    elif has_fired and not settings.get("disableAllHooks") and name != "codex":
        _say(f"The hook reaches Correx, but {AGENTS[name].program} is not on the PATH to try it in.")
    elif has_fired and name == "codex":
        _say(f"The hook reaches Correx, but codex is not on the PATH to try it in. {trust}")
    else:
        advice = (
            trust if name == "codex" else f"See whether its settings turn hooks off. It said:\n{said[-1500:]}"
        )
        raise Problem(f"The hook did not fire, so {name} is NOT governed yet. {advice}")


def _run_agent(name: str, program: str, command: str, folder: Path) -> str:
    """Run the agent once in an empty folder, with a model on loopback that asks for `command`."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_first = not re.search(rb'"tool_use_id"|"function_call_output"|"functionResponse"', asked)
            self.send_response(404 if "count" in self.path.lower() else 200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in _reply(name, command if is_first else ""):
                label = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{label}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, prompt = f"http://127.0.0.1:{server.server_port}", f"Run exactly this command: {command}"
        env = {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        if name == "claude-code":
            env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "unused", "ANTHROPIC_AUTH_TOKEN": ""}
            env |= {f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")}
            env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
            argv = ["-p", prompt, "--settings", json.dumps({"env": env}), "--strict-mcp-config"]
        elif name == "codex":
            provider = f'model_providers.check={{name = "check", base_url = "{url}/v1"}}'
            argv = ["exec", "--skip-git-repo-check", "-c", provider, "-c", 'model_provider="check"', prompt]
        else:
            env |= {
                "GOOGLE_GEMINI_BASE_URL": url,
                "GEMINI_API_KEY": "unused",
                "GEMINI_CLI_TRUST_WORKSPACE": "true",
            }
            _save(
                folder / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
            )
            argv = ["-m", "gemini-2.5-flash", "--allowed-tools", "run_shell_command(echo)", "-p", prompt]
        try:
            return _output([program, *argv], folder, {**os.environ, **env}, "")
        finally:
            server.shutdown()


def _reply(name: str, command: str) -> Iterator[dict[str, Any]]:
    """One streamed turn in the agent's own protocol: a call of `command` or, without one, a last word."""
    part: dict[str, Any]
    if name == "gemini":
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
        content = {"role": "model", "parts": [part if command else {"text": "Done."}]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}
    elif name == "codex":
        part = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if command:
            arguments = json.dumps({"cmd": command})
            part = {
                "type": "function_call",
                "call_id": "check",
                "name": "exec_command",
                "arguments": arguments,
            }
        yield {"type": "response.output_item.done", "item": part}
        yield {"type": "response.completed", "response": {"id": "check"}}
    else:
        usage = {"input_tokens": 1, "output_tokens": 1}
        part, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if command:
            part = {"type": "tool_use", "id": "check", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        message = {"id": os.urandom(8).hex(), "type": "message", "role": "assistant", "model": "check"}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": part}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        stop = {"stop_reason": "tool_use" if command else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


def _output(argv: list[str], folder: Path, env: dict[str, str], given: str) -> str:
    try:
        ran = subprocess.run(argv, cwd=folder, env=env, input=given.encode(), capture_output=True, timeout=90)
    except subprocess.TimeoutExpired:
        return "Nothing, within 90 seconds."
    return (ran.stdout + ran.stderr).decode(errors="replace")


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="correx-connect", description=__doc__)
    add_arguments(parser)
    try:
        connect(parser.parse_args())
    except (Problem, OSError, EOFError) as error:
        sys.exit(str(error) or "No token was given.")


if __name__ == "__main__":
    main()
