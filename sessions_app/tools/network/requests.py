"""What `http_fetch` and `http_request` share: judging a URL, following redirects and decoding a body."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from approvals_app import gate
from events_app.common.network import root_cause
from events_app.common.values import JsonObject
from events_app.payloads.calls import Intent, ProposedCall
from events_app.payloads.workspaces import HostAllowed
from sessions_app import background
from sessions_app.tools.base import ToolContext, ToolError
from sessions_app.tools.files import disk
from sessions_app.tools.network import egress
from sessions_app.tools.network.connections import PORTS, Connector, Target
from sessions_app.tools.sandbox.processes import Deadline

if TYPE_CHECKING:
    import httpx2

LARGEST_BODY = 5 * 2**20
MOST_REDIRECTS = 5
SECONDS = 60


@dataclass(frozen=True)
class Request:
    method: str
    target: Target
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    credential: tuple[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    redirect: str | None = None
    # Decoded with `surrogateescape`, and not yet masked.
    text: str = ""
    # Why there is no text, as the end of a sentence about the body.
    problem: str = ""


def described(target: Target, context: ToolContext) -> JsonObject:
    """The fields of a `ProposedCall` that say where it goes."""
    connector = Connector.of(context)
    connector.check(target.host, target.port)
    entry = egress.entry_for(target.host, target.port)
    unlisted = f"{entry} is not on this session's list of hosts; approving adds it."
    is_listed = connector.allowed.lists(target.host, target.port)
    return {"intent": Intent(hosts=(target.host,)), "must_ask": "" if is_listed else unlisted}


def additions(target: Target, context: ToolContext) -> tuple[HostAllowed, ...]:
    """What a call that was let through adds to the session's list."""
    is_listed = egress.AllowList(context.allowed_hosts).lists(target.host, target.port)
    return () if is_listed else (HostAllowed(host=egress.entry_for(target.host, target.port)),)


def send(request: Request, context: ToolContext, deadline: Deadline | None = None) -> Reply:
    deadline = deadline or Deadline(SECONDS, context.is_cancelled)
    return background.run(_exchange(request, Connector.of(context)), partial(deadline.check, "The request"))


def follow(request: Request, context: ToolContext, inspect: Callable[[str], ProposedCall]) -> Reply:
    """Send a request, and follow its redirects. `inspect` describes the same call to another URL."""
    first, deadline = request.target, Deadline(SECONDS, context.is_cancelled)
    for _ in range(MOST_REDIRECTS + 1):
        reply = send(request, context, deadline)
        if reply.redirect is None:
            return reply
        target = _judge_redirect(reply.redirect, first, context, inspect)
        is_same_server = (target.host, target.port) == (first.host, first.port)
        request = Request(request.method, target, request.headers if is_same_server else {})
    raise ToolError(f"{first.url} redirects more than {MOST_REDIRECTS} times.")


def _judge_redirect(
    url: str, first: Target, context: ToolContext, inspect: Callable[[str], ProposedCall]
) -> Target:
    """Follow it to the host that was allowed, or to a listed one, unless a further rule restricts it."""
    try:
        call = inspect(url)
    except ToolError as error:
        raise ToolError(f"{first.url} redirects to where it cannot be followed. {error}") from error
    target = Target.of(url)
    if target.host == first.host and target.port in (first.port, PORTS["https"]):
        # A rule's `when` can tell two pages of one host apart.
        against = partial(gate.rules_against, workflow_id=context.workflow_id, session_id=context.session_id)
        may_follow = against(call) <= against(inspect(str(first.url)))
    else:
        verdict = gate.assess(
            call, workflow_id=context.workflow_id, session_id=context.session_id, with_grants=False
        ).verdict
        is_unrestricted = verdict.action == "allow" or (verdict.action, verdict.rule) == ("ask", None)
        may_follow = is_unrestricted and not call.must_ask
    if may_follow:
        return target
    raise ToolError(
        f"{first.url} redirects to {url}, which needs its own permission. Call {call.tool} with that URL."
    )


async def _exchange(request: Request, connector: Connector) -> Reply:
    import httpx2

    # Uncompressed, so that the size limit bounds memory.
    headers = httpx2.Headers({"Accept-Encoding": "identity", "User-Agent": "Correx"})
    headers.update(request.headers)
    headers.update([request.credential] if request.credential else [])
    target = request.target
    try:
        async with connector.exchange(request.method, target, headers, request.content) as response:
            reply = Reply(str(target.url), response.status_code, response.headers)
            if response.has_redirect_location:
                reply = replace(reply, redirect=str(target.url.join(response.headers["location"])))
            return await _with_body(reply, response)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"The request to {target.host} failed: {root_cause(error)}.") from error


async def _with_body(reply: Reply, response: "httpx2.Response") -> Reply:
    import httpx2

    body = bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > LARGEST_BODY:
                return replace(reply, problem=f"is larger than {LARGEST_BODY:,} bytes")
    except httpx2.HTTPError as error:
        return replace(reply, problem=f"broke off: {root_cause(error)}")
    encoding = _encoding_of(bytes(body), response)
    try:
        text = body.decode(encoding, "surrogateescape").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        return replace(reply, problem=f"is not {encoding}, as it claims")
    if disk.is_binary(text[:8000].encode(errors="replace")):
        return replace(reply, problem=f"is not text ({len(body):,} bytes)")
    return replace(reply, text=text)


def _encoding_of(body: bytes, response: "httpx2.Response") -> str:
    """What is declared, in a browser's order: a byte order mark, the header, the page. Nothing is guessed."""
    from w3lib import encoding

    content_type = response.headers.get("content-type", "")
    is_markup = not content_type or any(kind in content_type.lower() for kind in ("html", "xml"))
    response.default_encoding = (is_markup and encoding.html_body_declared_encoding(body)) or "utf-8"
    in_header = encoding.http_content_type_encoding(content_type)
    name = in_header or response.encoding or "utf-8"
    # The mark of UTF-32 begins as that of UTF-16 does.
    name = name if name.lower().startswith("utf-32") else encoding.read_bom(body)[0] or name
    # Pages that say GBK or GB 2312 use the whole of its successor.
    return "gb18030" if name == "gbk" else name
