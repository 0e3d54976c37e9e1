"""The one way in which a tool is inspected or run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from events_app import encoding
from events_app.common import masking
from events_app.common.errors import CorrexError
from events_app.common.values import JsonObject
from events_app.payloads import Payload
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.tools import Receipt, ToolCompleted, ToolFailed
from events_app.store import DATABASE_TROUBLE
from sessions_app import pauses, workspaces
from sessions_app.tools import registry
from sessions_app.tools.base import ToolCancelled, ToolContext, ToolError, ToolUnavailable
from sessions_app.tools.builtin import diagnostics, read_output
from sessions_app.tools.builtin.write import FileWriter
from sessions_app.tools.output import exact_only
from workflows_app.expressions.spellings import as_meant

logger = logging.getLogger(__name__)


class ToolCrashed(ToolError):
    code = "tool_crashed"


def inspect(tool: str, arguments: JsonObject, context: ToolContext) -> ProposedCall:
    """What a call would do, exactly as the log will store it, so that its digest survives being read back."""
    with _as_tool_errors(tool):
        found = registry.get(tool)
        if getattr(found, "tier", None) is not Tier.T0:
            # Made even for a tool that has no use for it: once a call has run, a missing folder was removed.
            (workspaces.require_usable if found.uses_workspace else workspaces.make_own)(context.workspace)
        # The policy and the preview must see the very values that the tool will act on.
        secrets = masking.current_secrets()
        call = found.inspect(masking.clean(as_meant(found.parameters, arguments), secrets), context)
        return ProposedCall.model_validate(masking.clean(call.model_dump(), secrets))


async def executing(call_id: str, call: ProposedCall, context: ToolContext) -> list[Payload]:
    """Run a call that the gate let through. Gives the tool's own events, then the call's one outcome."""
    began = time.monotonic()
    try:
        with _as_tool_errors(call.tool):
            if context.is_cancelled():
                raise ToolCancelled("The session was cancelled before the call began.")
            tool = registry.get(call.tool)
            if call.tier is not Tier.T0 and tool.uses_workspace:
                workspaces.require_usable(context.workspace)
            result = await tool.running(call, context)
            if context.diagnose_edits and isinstance(tool, FileWriter):
                result = await pauses.blocking(diagnostics.added_to, result, call.intent.writes[0], context)
            result = result if context.wants_whole else read_output.keeping_cuts(result)
            output = masking.clean(exact_only(result.output) if context.wants_whole else result.output)
            receipt = Receipt(
                duration_ms=_milliseconds_since(began),
                exit_status=result.exit_status,
                changed=result.changed,
                changes_complete=result.changes_complete,
                hosts=result.hosts,
                output=encoding.address_of(output),
            )
    except ToolError as error:
        receipt = Receipt(
            duration_ms=_milliseconds_since(began),
            changed=error.changed,
            changes_complete=error.changes_complete,
            hosts=error.hosts,
        )
        quoted = {} if context.wants_whole else {"the message": next(iter(error.args), ""), **error.quoted}
        kept, advice = read_output.keep(quoted)
        message = masking.clean(f"{error.message}\n{advice}" if advice else error.message)
        failed = ToolFailed(
            call_id=call_id, tool=call.tool, reason=error.code, message=message, receipt=receipt
        )
        return [*kept, failed]
    return [*result.events, ToolCompleted(call_id=call_id, tool=call.tool, result=output, receipt=receipt)]


@contextmanager
def _as_tool_errors(tool: str) -> Iterator[None]:
    try:
        yield
    except ToolError:
        raise
    except DATABASE_TROUBLE:
        # No fault of the call's. If it had begun, its intent stays open, as it would after a crash.
        raise
    except CorrexError as error:
        raise ToolUnavailable(f"{tool} cannot be used: {error}") from error
    except Exception as error:
        logger.exception("The tool %s crashed.", tool)
        raise ToolCrashed(
            f"{tool} crashed with {type(error).__name__}; the server's log has the details."
        ) from error


def _milliseconds_since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)
