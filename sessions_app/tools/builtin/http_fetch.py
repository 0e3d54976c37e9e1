"""`http_fetch`."""

import asyncio
import re
import socket
import ssl
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from typing import TYPE_CHECKING

from pydantic import Field

from approvals_app import gate
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from events_app.payloads.workspaces import HostAllowed
from sessions_app import background
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import disk
from sessions_app.tools.network import egress
from sessions_app.tools.output import masked, spelled_out
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    import httpx2

LARGEST_BODY = 5 * 2**20
MOST_REDIRECTS = 5
SECONDS = 60
CONNECT_SECONDS = 10

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_PORTS = {"http": 80, "https": 443}


class FetchArguments(Arguments):
    url: str = Field(min_length=1, max_length=8000, description="An http or https URL")
    offset: int = Field(0, ge=0, description="How many characters of the body to skip")


@dataclass(frozen=True)
class Target:
    url: "httpx2.URL"
    host: str
    port: int


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str = ""
    text: str = ""
    redirect: str | None = None


class HttpFetch(TypedTool[FetchArguments]):
    name = "http_fetch"
    description = (
        "GET a URL and read its text. A host that is not on the session's list needs a person's approval. "
        "If the result has `next_offset`, pass it as `offset` to read on."
    )
    shape = FetchArguments
    tier = Tier.T3
    capabilities = (Capability.USES_NETWORK,)
    idempotent = True

    def describe(self, given: FetchArguments, context: ToolContext) -> JsonObject:
        target, allowed = _target(given.url), _allow_list(context)
        # A name is not looked up before the call is allowed: the lookup itself would carry data out.
        if address := egress.literal("127.0.0.1" if target.host == "localhost" else target.host):
            _permitted([address], target, allowed)
        entry = egress.entry_for(target.host, target.port)
        unlisted = f"{entry} is not on this session's list of hosts; approving adds it."
        return {
            "intent": Intent(hosts=(target.host,)),
            "summary": f"Fetch from {target.host}",
            "preview": f"GET {target.url}",
            "must_ask": "" if allowed.lists(target.host, target.port) else unlisted,
        }

    def perform(self, given: FetchArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        first = target = _target(given.url)
        allowed, deadline = _allow_list(context), Deadline(SECONDS, context.is_cancelled)
        for _ in range(MOST_REDIRECTS + 1):
            reply = background.run(_get(target, allowed), partial(deadline.check, "The request"))
            if reply.redirect is None:
                break
            target = self._judge_redirect(reply.redirect, first, context)
        else:
            raise ToolError(f"{first.url} redirects more than {MOST_REDIRECTS} times.")
        text = masked(reply.text)
        end = len(text) if context.wants_whole else given.offset + TOOLS.current().max_output
        output: JsonObject = {
            "url": str(target.url),
            "status": reply.status,
            "content_type": masked(reply.content_type)[:200],
            "body": spelled_out(text[given.offset : end]),
        }
        if end < len(text):
            output["next_offset"] = end
        added = HostAllowed(host=egress.entry_for(first.host, first.port))
        return ToolResult(output, events=() if allowed.lists(first.host, first.port) else (added,))

    def _judge_redirect(self, url: str, first: Target, context: ToolContext) -> Target:
        """Follow it to the host that was allowed, or to a listed one that no rule restricts."""
        try:
            call = self.inspect({"url": url}, context)
        except ToolError as error:
            raise ToolError(f"{first.url} redirects to where it cannot be followed. {error}") from error
        target = _target(url)
        if target.host == first.host and target.port in (first.port, _PORTS["https"]):
            return target
        verdict = gate.assess(call, workflow_id=context.workflow_id, session_id=None).verdict
        if not call.must_ask and (
            verdict.action == "allow" or (verdict.action, verdict.rule) == ("ask", None)
        ):
            return target
        raise ToolError(
            f"{first.url} redirects to {url}, which needs its own permission. Call http_fetch with that URL."
        )


def _allow_list(context: ToolContext) -> egress.AllowList:
    return egress.AllowList(context.allowed_hosts, TOOLS.current().private_addresses)


def _target(text: str) -> Target:
    import httpx2

    try:
        url = httpx2.URL(text.strip())
        host = url.raw_host.decode().lower().removesuffix(".")
    except (httpx2.InvalidURL, ValueError) as error:
        raise InvalidArguments(f"`url` is not valid: {error}") from error
    if url.scheme not in _PORTS or "%" in host or not (egress.literal(host) or _NAME.fullmatch(host)):
        raise InvalidArguments("`url` must start with http:// or https:// and a host name.")
    if url.userinfo:
        raise InvalidArguments("`url` cannot hold a user name or password.")
    if not 0 < (port := _PORTS[url.scheme] if url.port is None else url.port) < 65536:
        raise InvalidArguments("The port of `url` must be from 1 to 65535.")
    return Target(url, host, port)


def _permitted(addresses: list[egress.Address], target: Target, allowed: egress.AllowList) -> list[str]:
    if permitted := [str(address) for address in addresses if allowed.may_connect(address, target.port)]:
        return list(dict.fromkeys(permitted))
    raise ToolError(
        f"{target.host} is at the private address {addresses[0]}, which is refused. Only the workflow's "
        "`hosts` or the config's `private_addresses` can list that address."
    )


async def _get(target: Target, allowed: egress.AllowList) -> Reply:
    import httpx2

    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            target.host, target.port, type=socket.SOCK_STREAM
        )
    except OSError as error:
        raise ToolError(f"The host {target.host} was not found: {error.strerror}.") from error
    problem: Exception | None = None
    for address in _permitted([ip_address(entry[4][0]) for entry in found], target, allowed):
        try:
            return await _get_from(address, target)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            problem = error
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            problem = error
            break
    raise ToolError(f"The request to {target.host} failed: {str(problem) or type(problem).__name__}.")


async def _get_from(address: str, target: Target) -> Reply:
    """Connects to the address that was judged. A second lookup of the name could give another."""
    import httpx2

    request = httpx2.Request(
        "GET",
        target.url.copy_with(host=address),
        # Uncompressed, so that the size limit bounds memory.
        headers={"Host": target.url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "Correx"},
        extensions={
            "sni_hostname": target.host,
            "timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict(),
        },
    )
    # The system's authorities, a company's own among them. They load slowly, and plain HTTP needs none.
    tls = await asyncio.to_thread(ssl.create_default_context) if target.url.scheme == "https" else False
    async with httpx2.AsyncHTTPTransport(verify=tls, trust_env=False) as transport:
        response = await transport.handle_async_request(request)
        if response.has_redirect_location:
            return Reply(response.status_code, redirect=str(target.url.join(response.headers["location"])))
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise ToolError(f"The body of {target.url} is larger than {LARGEST_BODY:,} bytes.")
    content_type = response.headers.get("content-type", "")
    try:
        text = body.decode(response.encoding or "utf-8", "surrogateescape").removeprefix("\ufeff")
    except UnicodeError as error:
        raise ToolError(f"The body of {target.url} is not {response.encoding}, as it claims.") from error
    if disk.is_binary(text[:8000].encode(errors="replace")):
        raise ToolError(f"The body of {target.url} is not text ({len(body):,} bytes).")
    return Reply(response.status_code, content_type, text)
