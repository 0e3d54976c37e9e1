"""`read_output`, which pages through a result that was cut, so that the call need not be made again."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pydantic import Field

from events_app import store
from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.tools import OutputKept
from sessions_app.tools.base import ToolContext, ToolError, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.output import Cut
from sessions_app.tools.typed import Arguments, TypedTool


class OutputArguments(Arguments):
    id: str = Field(min_length=1, max_length=100, description="As the result that was cut gives it")
    offset: int = Field(1, ge=1, le=10**9, description="The first character to read, counted from 1")


class ReadOutput(TypedTool[OutputArguments]):
    """The result has `text` and `total_characters`."""

    name = "read_output"
    description = (
        "Read what was left out of an earlier result, a page at a time: "
        "if the result has `next_offset`, pass it as `offset` to read on."
    )
    shape = OutputArguments
    tier = Tier.T0
    idempotent = True

    def describe(self, given: OutputArguments, context: ToolContext) -> JsonObject:
        return {"summary": "Read more of an earlier result"}

    def perform(self, given: OutputArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        text = next((kept.text for kept in _kept_by(context) if kept.output_id == given.id), None)
        if text is None:
            raise ToolError(f"This session has no output {given.id}. Copy the id from a result that was cut.")
        if given.offset > len(text):
            raise ToolError(f"That output has only {len(text):,} characters. Use a smaller `offset`.")
        end = given.offset - 1 + TOOLS.current().max_output
        output: JsonObject = {"text": text[given.offset - 1 : end], "total_characters": len(text)}
        return ToolResult(output | ({"next_offset": end + 1} if end < len(text) else {}))


def keeping_cuts(result: ToolResult) -> ToolResult:
    """The result with the whole of each value that was cut among its events, and the way to read it."""
    events, advice = keep(dict(_cuts_in(result.output)))
    if not events:
        return result
    # A plain copy, or the session's state would hold on to each whole value.
    output = json.loads(json.dumps(result.output)) | {"left_out": advice}
    return replace(result, output=output, events=(*result.events, *events))


def keep(values: Mapping[str, object]) -> tuple[list[OutputKept], str]:
    """An event for each of these that was cut, and what tells a model how to read on."""
    events, advice = [], []
    for name, cut in values.items():
        if isinstance(cut, Cut):
            text = masking.clean(cut.whole)
            events.append(kept := OutputKept(output_id=_id_of(text), text=text))
            advice.append(
                f"For more of {name}, call read_output with id {kept.output_id} and offset {cut.head + 1}."
            )
    return events, " ".join(advice)


def _id_of(text: str) -> str:
    return f"output-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def _cuts_in(data: JsonObject, prefix: str = "") -> Iterator[tuple[str, Cut]]:
    for name, value in data.items():
        if isinstance(value, Cut):
            yield prefix + name, value
        elif isinstance(value, dict) and not prefix:
            yield from _cuts_in(value, f"{name}.")


def _kept_by(context: ToolContext) -> Iterator[OutputKept]:
    """One at a time, as each can be large."""
    after = 0
    while page := store.read(after=after, session_id=context.session_id, types=["tool.output_kept"], limit=1):
        after = page[0].id
        if isinstance(page[0].payload, OutputKept):
            yield page[0].payload
