"""`http_fetch`."""

from pydantic import Field

from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from events_app.payloads.workspaces import HostAllowed
from sessions_app.tools.base import ToolContext, ToolError, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.network import requests
from sessions_app.tools.network.connections import Target
from sessions_app.tools.output import masked, spelled_out
from sessions_app.tools.typed import Arguments, TypedTool


class FetchArguments(Arguments):
    url: str = Field(min_length=1, max_length=8000, description="An http or https URL")
    offset: int = Field(0, ge=0, description="How many characters of the body to skip")


class HttpFetch(TypedTool[FetchArguments]):
    """The result has `url`, `status`, `content_type` and `body`, which is decoded as the page declares, or
    else as UTF-8."""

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
        target = Target.of(given.url)
        shown = {"summary": f"Fetch from {target.host}", "preview": f"GET {target.url}"}
        return requests.described(target, context) | shown

    def perform(self, given: FetchArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        target = Target.of(given.url)
        request = requests.Request("GET", target)
        reply = requests.follow(request, context, lambda url: self.inspect({"url": url}, context))
        if reply.problem:
            raise ToolError(f"The body of {reply.url} {reply.problem}.")
        text = masked(reply.text)
        end = len(text) if context.wants_whole else given.offset + TOOLS.current().max_output
        output: JsonObject = {
            "url": reply.url,
            "status": reply.status,
            "content_type": masked(reply.headers.get("content-type", ""))[:200],
            "body": spelled_out(text[given.offset : end]),
        }
        if end < len(text):
            output["next_offset"] = end
        return ToolResult(output, events=self.hosts_added(call, context))

    def hosts_added(self, call: ProposedCall, context: ToolContext) -> tuple[HostAllowed, ...]:
        return requests.additions(Target.of(self._parse(call.arguments).url), context)
