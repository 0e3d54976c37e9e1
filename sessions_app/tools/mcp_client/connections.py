"""Connections to the configured MCP servers: one each, made on first use and again after a fault."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from events_app.common.errors import CorrexError
from events_app.common.network import async_client, root_cause
from events_app.common.values import JsonObject
from sessions_app import background
from sessions_app.tools.base import ToolCancelled, ToolError, ToolTimedOut, ToolUnavailable
from sessions_app.tools.config import MCP_SERVERS, McpServer
from sessions_app.tools.output import Capture, capped
from sessions_app.tools.sandbox import processes
from sessions_app.tools.sandbox.processes import Deadline

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as Listed

Result = TypeVar("Result")

MOST_TOOLS = 1000
# A short `timeout` is meant for calls; a server needs time to start whatever it is.
LEAST_START_SECONDS = 30

_changing = threading.Lock()
_connections: dict[str, "Connection"] = {}


class Connection:
    def __init__(self, name: str, config: McpServer) -> None:
        self.name, self.config = name, config
        self.tools: dict[str, Listed] = {}
        self._client: concurrent.futures.Future[Client] = concurrent.futures.Future()
        self._errors = Capture(1000)
        self._users, self._retired = 0, False
        # The status of the latest request, if it was refused. The library's errors leave it out.
        self._refusal = ""
        self._life = background.submit(self._live())

    def wait_until_ready(self, is_cancelled: Callable[[], bool]) -> None:
        deadline = Deadline(max(self.config.timeout.total_seconds(), LEAST_START_SECONDS), is_cancelled)
        try:
            background.wait_for(self._client, partial(deadline.check, "Starting it"))
        except ToolCancelled:
            raise
        except Exception as error:
            self.retire()
            raise ToolUnavailable(
                f"The MCP server {self.name} did not start: {self._explain(error)}"
            ) from error

    def use(self, work: Callable[["Client"], Awaitable[Result]], is_cancelled: Callable[[], bool]) -> Result:
        from mcp.shared.exceptions import MCPError
        from mcp.types import CONNECTION_CLOSED

        async def attempt() -> Result:
            return await work(self._client.result())

        with _changing:
            self._users += 1
        try:
            deadline = Deadline(self.config.timeout.total_seconds(), is_cancelled)
            return background.run(
                attempt(), partial(deadline.check, f"Waiting for the MCP server {self.name}")
            )
        except ToolCancelled:
            raise
        except ToolTimedOut:
            self.retire()
            raise
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                said = f"{capped(str(error), 2000)}{self._refusal}"
                raise ToolError(f"The MCP server {self.name} refused: {said}") from error
            self.retire()
            raise ToolUnavailable(f"The MCP server {self.name} failed: {self._explain(error)}") from error
        finally:
            with _changing:
                self._users -= 1
                self._close_if_unused()

    def retire(self) -> None:
        """Give it no new calls, and end it once those of other sessions are over."""
        with _changing:
            self._retired = True
            if _connections.get(self.name) is self:
                del _connections[self.name]
            self._close_if_unused()

    async def relist(self, client: "Client") -> None:
        tools: dict[str, Listed] = {}
        cursor = None
        for _ in range(MOST_TOOLS):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor) or len(tools) >= MOST_TOOLS:
                break
        self.tools = tools

    def _close_if_unused(self) -> None:
        if self._retired and not self._users:
            self._life.cancel()

    async def _live(self) -> None:
        """One task enters and leaves the client, as its task groups require."""
        from mcp import Client

        failure: BaseException = ConnectionError("it was stopped")
        try:
            async with AsyncExitStack() as stack:
                transport = await (self._over_http if self.config.url else self._over_stdio)(stack)
                # By the time a result could fail its schema, the call has had its effect.
                unopened = Client(transport, cache=None, validate_tool_results=False)
                client = await stack.enter_async_context(unopened)
                await self.relist(client)
                self._client.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            failure = error
        finally:
            if not self._client.done():
                self._client.set_exception(failure)

    async def _over_stdio(self, stack: AsyncExitStack) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        program, *arguments = processes.supervised(self.config.command or ())
        env = processes.bare_environment(*self.config.pass_env) | self.config.env
        # Not in a workspace, where `python -m` or `npx` would pick up what an agent wrote.
        server = StdioServerParameters(command=program, args=arguments, env=env, cwd="/")
        return stdio_client(server, errlog=await stack.enter_async_context(self._error_pipe()))

    async def _over_http(self, stack: AsyncExitStack) -> Any:
        from mcp.client.streamable_http import streamable_http_client

        headers = {}
        if variable := self.config.token_env:
            if not (token := os.environ.get(variable, "").strip()):
                raise ToolUnavailable(f"the variable {variable} is not set")
            headers["Authorization"] = f"Bearer {token}"
        http = async_client(
            await asyncio.to_thread(self.config.route),
            headers=self.config.request_headers(headers),
            timeout=None,
            event_hooks={"response": [self._note_status]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(str(self.config.url), http_client=http, keep_open_on_network_error=True)

    async def _note_status(self, response: "httpx2.Response") -> None:
        if response.request.method == "POST":
            self._refusal = "" if response.is_success else f" (HTTP {response.status_code})"

    @asynccontextmanager
    async def _error_pipe(self) -> AsyncIterator[Any]:
        """Keeps the ends of what the server prints, to say why it failed."""
        reading, writing = os.pipe()
        loop = asyncio.get_running_loop()
        loop.add_reader(reading, lambda: self._errors.feed(os.read(reading, 65536)))
        try:
            yield writing
        finally:
            loop.remove_reader(reading)
            os.close(reading)
            os.close(writing)

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_network_error = self.config.url and error.__cause__ and not isinstance(error, CorrexError)
        said = root_cause(error) if is_network_error else str(error) or type(error).__name__
        status = "" if is_network_error else self._refusal
        return f"{capped(said, 1000).rstrip('.')}{status}. {self._errors.text()}".strip()


def connect(name: str, config: McpServer, is_cancelled: Callable[[], bool] = lambda: False) -> Connection:
    keep_only(MCP_SERVERS.current())
    with _changing:
        if name not in _connections:
            _connections[name] = Connection(name, config)
        connection = _connections[name]
    connection.wait_until_ready(is_cancelled)
    return connection


def call(
    name: str, config: McpServer, tool: str, arguments: JsonObject, is_cancelled: Callable[[], bool]
) -> "CallToolResult":
    """Sent once. Only the check before it, which finds a server that died while idle, is ever repeated."""
    connection = connect(name, config, is_cancelled)
    try:
        connection.use(connection.relist, is_cancelled)
    except ToolCancelled:
        raise
    except ToolError:
        connection.retire()
        connection = connect(name, config, is_cancelled)
    try:
        return connection.use(lambda client: client.call_tool(tool, arguments), is_cancelled)
    except (ToolTimedOut, ToolUnavailable) as error:
        raise type(error)(f"{error} The call may have taken effect; check before repeating it.") from error


def keep_only(configured: Mapping[str, McpServer]) -> None:
    """End the connections to servers that the config has dropped or changed."""
    for connection in list(_connections.values()):
        if configured.get(connection.name) != connection.config:
            connection.retire()
