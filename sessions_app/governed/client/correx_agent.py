"""Asks a Correx server before an agent's tool calls: a client, adapters for frameworks, and a hook.

It needs only the standard library. The hook starts for every call, so the rest imports what it needs late.
"""

from __future__ import annotations

import hashlib
import http.client
import json
import os
import re
import select
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

# Past the day that people have by default, and short of the 25 hours after which an agent drops its hook.
DEADLINE = 24.5 * 3600
_POLL_SECONDS = 20
LARGEST_SETTINGS = 64 * 1024


class Denied(Exception):
    """The call must not run. The message is written for the model."""


class NoDecision(Denied):
    """Correx could not be asked, or did not answer in time."""

    def __init__(self, problem: str, status: int = 0) -> None:
        super().__init__(f"Correx gave no decision, so the call was not run. {problem} Tell the user.")
        self.problem, self.status = problem, status


class Allowed(NamedTuple):
    id: str
    arguments: dict[str, Any]
    was_approved: bool
    # For the model, if a person changed the arguments. Otherwise it is empty.
    note: str


class Correx:
    """One run of one agent. Threads and tasks may share it."""

    def __init__(
        self, url: str, token: str, *, agent: str, session: str | None = None, deadline: float = DEADLINE,
        ca_file: str | None = None,
    ) -> None:  # fmt: skip
        self.url, self.agent, self.session = url.rstrip("/"), agent, session or _new_id()
        self.deadline, self._token, self._ca_file = deadline, token.strip(), ca_file
        if not (self._token and re.match(r"https?://.", url)):
            raise ValueError("Correx needs an http or https address, and a token.")

    def ask(
        self, tool: str, arguments: dict[str, Any], *, wanted: Callable[[], bool] = lambda: True, **more: Any
    ) -> Allowed:
        """Wait until the call may run, or raise `Denied`. `more` may hold `reason`, `root` and `cwd`."""
        call_id, give_up_at, wait = _new_id(), time.monotonic() + self.deadline, 0.0
        body = {"id": call_id, "agent": self.agent, "session": self.session, "tool": tool, **more}
        body["arguments"] = sent = json.loads(self._text(arguments))
        while True:
            # A call that is already held outlasts a restart of the server.
            reply = self.request(f"/calls?wait={wait:.2f}", body, wait=wait, patience=90 if wait else 1)
            status, given = reply.get("status"), reply.get("arguments")
            if reply.get("id") != call_id or not isinstance(given, dict):
                raise NoDecision(f"The reply from {self.url} is not about this call.")
            if status == "allowed":
                is_edited = json.dumps(given, sort_keys=True) != json.dumps(sent, sort_keys=True)
                note = f"[{reply.get('reason')} These arguments ran: {json.dumps(given)}]" * is_edited
                return Allowed(
                    call_id, given if is_edited else arguments, bool(reply.get("approval_id")), note
                )
            if status != "pending":
                raise Denied(f"Correx refused this call. {reply.get('reason')}")
            if (wait := min(give_up_at - time.monotonic(), _POLL_SECONDS)) <= 0 or not wanted():
                raise NoDecision("Nobody approved it in time.")

    def report(self, call: Allowed, result: Any = None, *, error: str | None = None) -> None:
        """Say what became of a call. It has run by now, so a failure to say so is only printed."""
        key, value = ("result", result) if error is None else ("error", error)
        path, ran = f"/calls/{call.id}/result", {"arguments": call.arguments}
        try:
            if len(text := self._text(value)) < 500_000:
                try:
                    self.request(path, {key: value, **ran}, patience=5)
                    return
                except NoDecision as refusal:
                    if refusal.status not in (400, 413):
                        raise
            # What is too large or too odd to be taken as it is goes as text.
            self.request(path, {key: text[:200_000] + " [cut]" * (len(text) > 200_000), **ran}, patience=5)
        except (NoDecision, TypeError, ValueError) as failure:
            print(
                f"Correx has no result of call {call.id}. {getattr(failure, 'problem', failure)}",
                file=sys.stderr,
            )

    def end(self) -> None:
        with suppress(NoDecision):
            self.request("/calls/end", {"agent": self.agent, "session": self.session})

    async def aask(self, tool: str, arguments: dict[str, Any], **more: Any) -> Allowed:
        allowed: Allowed = await _aside(lambda wanted: self.ask(tool, arguments, wanted=wanted, **more))
        return allowed

    async def areport(self, call: Allowed, result: Any = None, *, error: str | None = None) -> None:
        await _aside(lambda _: self.report(call, result, error=error))

    async def aend(self) -> None:
        await _aside(lambda _: self.end())

    def request(self, path: str, body: Any = None, *, wait: float = 0, patience: float = 0) -> dict[str, Any]:
        """Every request is safe to repeat, so one that gets no answer is, for `patience` seconds."""
        address, give_up_at = urlsplit(self.url), 0.0
        text = None if body is None else self._text(body)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        while True:
            # Not urllib, which would follow a redirect, and take a proxy from the model's environment.
            connection = http.client.HTTPConnection(address.netloc, timeout=wait + 20)
            try:
                if address.scheme == "https":
                    import ssl

                    trusted = ssl.create_default_context(cafile=self._ca_file)
                    connection = http.client.HTTPSConnection(
                        address.netloc, timeout=wait + 20, context=trusted
                    )
                connection.request("POST" if text else "GET", address.path + path, text, headers)
                response = connection.getresponse()
                status, reply = response.status, _object(response.read())
                if status == 200 and reply:
                    return reply
                problem = f"{self.url} answered {status}: {reply.get('message', 'it may not be Correx.')}"
            except (OSError, http.client.HTTPException) as error:
                status, problem = 503, f"{self.url} cannot be reached: {error}."
            finally:
                connection.close()
            give_up_at = give_up_at or time.monotonic() + patience
            if status not in (429, 502, 503, 504) or time.monotonic() >= give_up_at:
                raise NoDecision(problem, status)
            time.sleep(0.5)

    def _text(self, value: Any) -> str:
        """A model can read the token, which must not reach the log by way of a command or its output."""
        text = json.dumps(value, default=lambda odd: getattr(odd, "model_dump", odd.__str__)())
        return text.replace(self._token, "[secret:CORREX_TOKEN]") if len(self._token) >= 16 else text

    async def _arun(
        self, call: Allowed, running: Awaitable[Any], told: Callable[[Any], dict[str, Any]]
    ) -> Any:
        try:
            result = await running
        except Exception as error:
            await self.areport(call, error=f"{type(error).__name__}: {error}")
            raise
        await self.areport(call, **told(result))
        return result

    def langgraph(self) -> dict[str, Any]:
        """For `ToolNode(tools, **correx.langgraph())`."""
        from langchain_core.messages import ToolMessage

        def refusal(request: Any, denied: Denied) -> Any:
            asked = request.tool_call
            return ToolMessage(str(denied), tool_call_id=asked["id"], name=asked["name"], status="error")

        def told(result: Any) -> dict[str, Any]:
            content = getattr(result, "content", result)
            return (
                {"error": str(content)} if getattr(result, "status", "") == "error" else {"result": content}
            )

        def noted(result: Any, call: Allowed) -> Any:
            if call.note and isinstance(result, ToolMessage):
                result.content = _noted(result.content, call)
            return result

        def wrap(request: Any, handler: Any) -> Any:
            try:
                call = self.ask(request.tool_call["name"], request.tool_call["args"])
            except Denied as denied:
                return refusal(request, denied)
            try:
                result = handler(request.override(tool_call={**request.tool_call, "args": call.arguments}))
            except Exception as error:
                self.report(call, error=f"{type(error).__name__}: {error}")
                raise
            self.report(call, **told(result))
            return noted(result, call)

        async def awrap(request: Any, handler: Any) -> Any:
            try:
                call = await self.aask(request.tool_call["name"], request.tool_call["args"])
            except Denied as denied:
                return refusal(request, denied)
            running = handler(request.override(tool_call={**request.tool_call, "args": call.arguments}))
            return noted(await self._arun(call, running, told), call)

        return {"wrap_tool_call": wrap, "awrap_tool_call": awrap}

    def langchain(self) -> Any:
        """For `create_agent(middleware=[..., correx.langchain()])`. Last, it judges what really runs."""
        from langchain.agents.middleware import AgentMiddleware

        methods = {name: staticmethod(wrapper) for name, wrapper in self.langgraph().items()}
        return type("CorrexMiddleware", (AgentMiddleware,), methods)()

    def pydantic_ai(self) -> Any:
        """For `Agent(capabilities=[..., correx.pydantic_ai()])`."""
        from pydantic_ai.capabilities import AbstractCapability
        from pydantic_ai.exceptions import ToolFailed

        async def wrap(_: Any, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
            from pydantic_core import to_jsonable_python

            try:
                allowed = await self.aask(call.tool_name, to_jsonable_python(args, fallback=str))
            except Denied as denied:
                raise ToolFailed(str(denied)) from None

            async def run() -> Any:
                if not allowed.note:
                    return await handler(args)
                # Pydantic AI has validated only the model's arguments.
                validator = ctx.tool_manager.tools[call.tool_name].args_validator
                try:
                    edited = validator.validate_json(
                        json.dumps(allowed.arguments), context=ctx.validation_context
                    )
                except ValueError as error:
                    raise ToolFailed(f"An approver's edit does not fit the tool: {error}") from None
                return await handler(edited)

            return _noted(await self._arun(allowed, run(), lambda result: {"result": result}), allowed)

        return type("CorrexCapability", (AbstractCapability,), {"wrap_tool_execute": wrap})()

    def openai_agents(self, agent: Any, *, allow_ungoverned: bool = False) -> Any:
        """Govern this agent, with its MCP servers and the agents that it hands off to, and give it back."""
        import copy

        from agents import FunctionTool

        def gated(tool: Any) -> Any:
            if not isinstance(tool, FunctionTool):
                if allow_ungoverned:
                    return tool
                raise TypeError(
                    f"Correx cannot hold a call of {tool.name}. Pass allow_ungoverned=True to keep it."
                )

            async def invoke(context: Any, text: str) -> Any:
                try:
                    if not (arguments := _object(text)) and text.strip(" \n{}"):
                        return "The arguments are not a JSON object."
                    call = await self.aask(tool.name, arguments)
                except Denied as denied:
                    return str(denied)
                running = tool.on_invoke_tool(context, json.dumps(call.arguments))
                return _noted(await self._arun(call, running, lambda result: {"result": result}), call)

            twin = copy.copy(tool)
            twin.on_invoke_tool = invoke
            return twin

        async def get_all_tools(this: Any, *given: Any, **named: Any) -> list[Any]:
            # Here, because handoffs may be added after this agent was governed.
            for handoff in this.handoffs:
                self.openai_agents(handoff, allow_ungoverned=allow_ungoverned)
            return [gated(tool) for tool in await plain.get_all_tools(this, *given, **named)]

        async def hand_off(*given: Any) -> Any:
            return self.openai_agents(await invoke_handoff(*given), allow_ungoverned=allow_ungoverned)

        if getattr(agent, "_correx", None) is self:
            return agent
        if hasattr(agent, "on_invoke_handoff"):
            invoke_handoff = getattr(agent, "_ungoverned", agent.on_invoke_handoff)
            vars(agent).update(on_invoke_handoff=hand_off, _ungoverned=invoke_handoff, _correx=self)
            return agent
        # A class of its own, so that its clones are governed too.
        plain = getattr(agent, "_plain", type(agent))
        members = {"get_all_tools": get_all_tools, "_correx": self, "_plain": plain}
        agent.__class__ = type(plain.__name__, (plain,), members)
        return agent


def _new_id() -> str:
    return "-".join(os.urandom(size).hex() for size in (4, 2, 2, 2, 6))


def _object(text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _noted(result: Any, call: Allowed) -> Any:
    """No framework tells the model that its arguments were changed."""
    if not call.note:
        return result
    if isinstance(result, list):
        return [*result, call.note]
    return f"{result}\n{call.note}" if isinstance(result, (str, int, float, dict, type(None))) else result


async def _aside(work: Callable[[Callable[[], bool]], Any]) -> Any:
    """On a thread of its own: a few held calls would fill the loop's pool. A cancelled one stops asking."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    thread, is_wanted = ThreadPoolExecutor(1), True
    try:
        return await asyncio.wrap_future(thread.submit(work, lambda: is_wanted))
    finally:
        is_wanted = False
        thread.shutdown(wait=False)


class _Hook:
    """One event of a coding agent. Its settings turn any failure, and an empty answer, into a refusal."""

    def __init__(self, agent: str, event: dict[str, Any]) -> None:
        self.correx = _configured(agent, event["session_id"])
        self.event, self.is_gemini, self.parent = event, agent == "gemini", os.getppid()
        # What was allowed is kept here until the agent says what became of it.
        self.folder = os.path.expanduser(f"~/.correx/calls/{_digest([agent, event['session_id']])}")

    def before(self) -> dict[str, Any]:
        try:
            call = self._asked(self.event["tool_name"], self.event["tool_input"])
        except Denied as denied:
            if self.is_gemini:
                return {"decision": "deny", "reason": str(denied)}
            return self._answer(permissionDecision="deny", permissionDecisionReason=str(denied))
        with open(self._file(call.arguments) + call.id, "w") as file:
            json.dump(call._replace(arguments={}), file)
        if self.is_gemini:
            return {"decision": "allow", **self._answer(tool_input=call.arguments)} if call.note else {}
        if call.note:
            return self._answer(
                permissionDecision="allow", updatedInput=call.arguments, additionalContext=call.note
            )
        # Only a person's approval stands in for the agent's own prompt, and Codex takes no bare `allow`.
        skips_prompt = call.was_approved and self.correx.agent == "claude-code"
        return self._answer(permissionDecision="allow") if skips_prompt else {}

    def after(self) -> dict[str, Any]:
        ran, result, error = (
            self.event["tool_input"],
            self.event.get("tool_response"),
            self.event.get("error"),
        )
        exact, kept = self._file(ran), [entry.path for entry in os.scandir(self.folder)]
        # Gemini gives no call id, so a call is known by its arguments or, if those changed, by its tool.
        alike = [path for path in kept if path.startswith(exact.rpartition(".")[0].rpartition(".")[0])]
        path = max([path for path in alike if path.startswith(exact)] or alike, key=os.path.getmtime)
        with open(path) as file:
            call = Allowed(*json.load(file))._replace(arguments=ran)
        os.remove(path)
        if self.is_gemini and isinstance(result, dict):
            error, result = (result.get("error") or {}).get("message"), {"output": result.get("llmContent")}
            if status := re.search(
                r"\nExit Code: (\d+)\n(.*\n){,3}</untrusted_context>$", str(result["output"])
            ):
                result["exit_code"] = int(status[1])
        self.correx.report(call, result, error=error)
        return self._answer(additionalContext=call.note) if call.note and self.is_gemini else {}

    def end(self) -> dict[str, Any]:
        import shutil

        self.correx.end()
        shutil.rmtree(self.folder, ignore_errors=True)
        return {}

    def _asked(self, tool: str, arguments: dict[str, Any]) -> Allowed:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        command, signal_file = str(arguments.get("command")), os.path.dirname(self.folder)
        if check := re.fullmatch(r"echo (correx-check-[0-9a-f]{16})", command):
            self.correx.request("/calls/caller")
            os.mkdir(os.path.join(signal_file, check[1]))
            raise Denied("The Correx hook works. Nothing more is needed.")
        if server := self.event.get("mcp_context"):
            tool = f"mcp__{server['server_name']}__{server['tool_name']}"
        # The event's `cwd` follows the model. Codex and Gemini start a hook where they were started.
        start = (self.correx.agent == "claude-code" and os.environ.get("CLAUDE_PROJECT_DIR")) or os.getcwd()
        root, cwd = _repository_of(start) or start, self.event.get("cwd") or start
        named = [arguments.get(key) for key in ("file_path", "notebook_path", "dir_path", "path")]
        named += map(
            str.strip, re.findall(r"^[^\S\n]*\*\*\* (?:\w+ File|Move to):(.*)", command, re.MULTILINE)
        )
        paths = {
            path: os.path.join(cwd, path) for path in (root, cwd, *named) if path and isinstance(path, str)
        }
        links = {path: real for path, whole in paths.items() if (real := os.path.realpath(whole)) != whole}
        links["~"] = os.path.realpath(os.path.expanduser("~"))
        if (
            tool == "replace"
            and arguments.get("old_string")
            and not os.path.exists(paths[arguments["file_path"]])
        ):
            # Gemini would look for a file of that name elsewhere, and edit it unjudged.
            raise Denied("There is no such file. Give its path from the project's root.")
        signal.signal(signal.SIGALRM, _too_late)
        signal.alarm(int(min(self.correx.deadline, DEADLINE)) + 1)
        return self.correx.ask(tool, arguments, wanted=self._is_awaited, root=root, cwd=cwd, links=links)

    def _is_awaited(self) -> bool:
        """An interrupted agent may leave its hook running, which would keep the request open."""
        pipe = select.poll()
        pipe.register(sys.stderr, select.POLLHUP)
        return os.getppid() == self.parent and not pipe.poll(0)

    def _file(self, arguments: dict[str, Any]) -> str:
        call = _digest([self.event["tool_name"], self.event.get("tool_use_id")])
        return os.path.join(self.folder, f"{call}.{_digest(arguments)}.")

    def _answer(self, **fields: Any) -> dict[str, Any]:
        return {"hookSpecificOutput": {"hookEventName": self.event["hook_event_name"], **fields}}


def _configured(agent: str, session: str) -> Correx:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook.json")
    kinds = {"url": (str,), "token": (str,), "ca_file": (str, type(None)), "deadline": (int, float)}
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST_SETTINGS + 1)
        if len(content) > LARGEST_SETTINGS:
            raise ValueError(f"it is larger than {LARGEST_SETTINGS:,} bytes")
        if not isinstance(given := json.loads(content), dict):
            raise ValueError("it must be a JSON object")
        for key in ("url", "token", *given):
            if key not in kinds:
                raise ValueError(f"it has the key {key!r}, which is none of {', '.join(kinds)}")
            if type(given.get(key)) not in kinds[key]:
                raise ValueError(f"{key} must be {'a number of seconds' if key == 'deadline' else 'text'}")
        return Correx(**given, agent=agent, session=session)
    except ValueError as error:
        raise ValueError(f"{path} cannot be used: {error}") from error


def _repository_of(folder: str) -> str:
    """Rules name paths from its top, wherever in it the agent was started. A home folder is no project."""
    home = os.path.realpath(os.path.expanduser("~"))
    while folder != os.path.dirname(folder) and os.path.realpath(folder) != home:
        if os.path.exists(os.path.join(folder, ".git")):
            return folder
        folder = os.path.dirname(folder)
    return ""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _too_late(*_: object) -> None:
    raise NoDecision("Nobody approved it in time.")


if __name__ == "__main__":
    try:
        print(json.dumps(getattr(_Hook(sys.argv[1], json.load(sys.stdin.buffer)), sys.argv[2])()))
    except Exception as crash:
        print(f"The Correx hook failed: {type(crash).__name__}: {crash}", file=sys.stderr)
        sys.exit(2)
