"""`http_request`."""

import json
import re
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import from_json

from events_app.common.network import check_headers
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from events_app.payloads.workspaces import HostAllowed
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, ToolResult
from sessions_app.tools.network import credentials, requests
from sessions_app.tools.network.connections import AddressRefused, NotReached, Target
from sessions_app.tools.network.requests import Reply, Request
from sessions_app.tools.output import Inexact, masked, pageable, spelled_out
from sessions_app.tools.typed import Arguments, TypedTool

LARGEST_CONTENT = 2**20

# Many servers let one of these turn a GET into any other method.
_OVERRIDES = frozenset(("x-http-method-override", "x-http-method", "x-method-override"))
_MAY_HAVE_ARRIVED = "The server may still have acted on it; look there before repeating it."


def _method(text: str) -> str:
    if (method := text.strip().upper()) in ("CONNECT", "TRACE") or not re.fullmatch(r"[A-Z-]{1,20}", method):
        raise ValueError("expected a method such as GET, POST, PUT, PATCH or DELETE")
    return method


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    check_headers(headers, credentials.OWN_HEADERS)
    return {name: value.strip() for name, value in headers.items()}


class RequestArguments(Arguments):
    method: Annotated[str, AfterValidator(_method)] = Field(
        "GET", description="Such as GET, POST, PUT or DELETE"
    )
    url: str = Field(min_length=1, max_length=8000, description="An http or https URL")
    headers: Annotated[
        dict[str, Annotated[str, Field(max_length=8000, coerce_numbers_to_str=True)]],
        Field(max_length=100, description="Headers to send, by name"),
        AfterValidator(_sendable),
    ] = {}
    data: dict[str, Any] | list[Any] | None = Field(None, alias="json", description="A body to send as JSON")
    body: str | None = Field(None, description="Instead of `json`: text to send as it is")
    credential: str | None = Field(None, description="The name of a credential for the server to add")

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.data is not None and self.body is not None:
            raise ValueError("give either `json` or `body`")
        if len(self.content or b"") > LARGEST_CONTENT:
            raise ValueError(f"a body is limited to {LARGEST_CONTENT:,} bytes")
        return self

    @property
    def content(self) -> bytes | None:
        text = self.body if self.data is None else json.dumps(self.data, ensure_ascii=False)
        return None if text is None else text.encode()

    @property
    def all_headers(self) -> dict[str, str]:
        if self.content is None or "content-type" in map(str.lower, self.headers):
            return self.headers
        kind = "text/plain; charset=utf-8" if self.data is None else "application/json"
        return self.headers | {"Content-Type": kind}

    @property
    def only_reads(self) -> bool:
        return self.method in ("GET", "HEAD") and _OVERRIDES.isdisjoint(map(str.lower, self.headers))


class HttpRequest(TypedTool[RequestArguments]):
    """A GET or HEAD request only reads, so it is T3 and idempotent, and does not have `acts_outside`. Any
    status is a result, which also has `url` and `headers`, in lower case and without cookies."""

    name = "http_request"
    description = (
        "Send an HTTP request, to an API for example, and get its `status`, its `body` and, if that parses, "
        "its `json`. A host that is not on the session's list needs a person's approval."
    )
    shape = RequestArguments
    tier = Tier.T4
    capabilities = (Capability.USES_NETWORK, Capability.ACTS_OUTSIDE)

    def describe(self, given: RequestArguments, context: ToolContext) -> JsonObject:
        target = Target.of(given.url)
        described = requests.described(target, context)
        lines = [f"{given.method} {target.url}", *map(": ".join, given.all_headers.items())]
        summary = f"Send a {given.method} request to {target.host}"
        if credential := _credential(given, target):
            lines.append(f"{credential.header_name}: [the credential {given.credential}]")
            summary += f" with the credential {given.credential}"
        if given.data is not None:
            lines += ["", json.dumps(given.data, ensure_ascii=False, indent=2)]
        elif given.body is not None:
            lines += ["", given.body]
        if given.only_reads:
            described |= {"tier": Tier.T3, "idempotent": True, "capabilities": (Capability.USES_NETWORK,)}
        return described | {"summary": summary, "preview": "\n".join(lines)}

    def perform(self, given: RequestArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        target = Target.of(given.url)
        credential = _credential(given, target)
        header = credential.as_header() if credential else None
        request = Request(given.method, target, given.all_headers, given.content, header)
        try:
            if given.only_reads and request.content is None:
                again = {"method": given.method}
                reply = requests.follow(
                    request, context, lambda to: self.inspect(again | {"url": to}, context)
                )
            else:
                reply = requests.send(request, context)
        except ToolError as error:
            if given.only_reads or isinstance(error, AddressRefused | NotReached):
                raise
            raise type(error)(f"{error} {_MAY_HAVE_ARRIVED}") from error
        return ToolResult(_output(reply, context), events=self.hosts_added(call, context))

    def hosts_added(self, call: ProposedCall, context: ToolContext) -> tuple[HostAllowed, ...]:
        return requests.additions(Target.of(self._parse(call.arguments).url), context)


def _credential(given: RequestArguments, target: Target) -> credentials.Credential | None:
    if not given.credential:
        return None
    credential = credentials.usable_for(given.credential, target.url.scheme, target.host, target.port)
    if credential.header_name.lower() in map(str.lower, given.headers):
        raise InvalidArguments(f"The credential sets {credential.header_name}, so leave it out of `headers`.")
    return credential


def _output(reply: Reply, context: ToolContext) -> JsonObject:
    """A body that cannot be given fails nothing: the request has had its effect, and its status stands."""
    # A cookie is a credential too.
    headers = {name: masked(value)[:2000] for name, value in reply.headers.items() if name != "set-cookie"}
    output: JsonObject = {"url": reply.url, "status": reply.status, "headers": headers}
    if reply.problem:
        return output | {"body": Inexact(f"[The body {reply.problem}.]", f"it {reply.problem}")}
    text = spelled_out(masked(reply.text))
    output["body"] = text if context.wants_whole else pageable(text)
    if not isinstance(text, Inexact) and output["body"] == text:
        with suppress(ValueError):
            output["json"] = from_json(text, allow_inf_nan=False)
    return output
