"""Why a stage or a session can fail. The reasons and attributions are read from Correx's own table."""

from events_app.payloads.attribution import _REASONS
from tests.reference.markdown import code, described, page, table

_MEANINGS = {
    "max_turns": "The agent did not finish within the stage's `max_turns`",
    "output_invalid": "The agent's answer was refused `output_attempts` times",
    "repeated_failure": "The agent kept making the same failing call",
    "budget_exhausted": "A budget was spent. Time that ran out in a queue is put down to the `environment`",
    "call_invalid": "The model called a tool that it was not offered, or gave bad arguments",
    "internal_error": "Correx met an error of its own",
    "tool_crashed": "A tool raised an error that it was not meant to",
    "interrupted": "The worker stopped during a call",
    "no_transition": "None of the stage's routes matched",
    "expression_failed": "A CEL expression could not be evaluated",
    "template_failed": "A template could not be rendered",
    "max_visits": "The stage was entered more often than its `max_visits`",
    "max_depth": "Child sessions would be nested too deeply",
    "workflow_failed": "The workflow reached a `fail` stage",
    "child_invalid": "A child could not start, because its inputs do not fit or it needs another workspace",
    "invalid_arguments": "A `tool` stage's arguments do not fit its tool",
    "unknown_tool": "A `tool` stage names a tool that does not exist",
    "context_too_small": "The system prompt, the tools and the task do not fit in the model's context",
    "command_failed": "A `tool` stage's command exited with an error",
    "tool_failed": "The tool reported an error",
    "tool_limit": "A command passed its limit on memory, processes or disk",
    "tool_timeout": "The call ran out of time",
    "tool_unavailable": "Something that the tool needs, such as its MCP server, could not be used",
    "workspace_conflict": "Someone else changed a file that the command also changed",
    "workspace_unavailable": "The workspace is gone, or its checkout could not be made",
    "provider_unreachable": "There was no connection, or `timeout` or `max_duration` passed",
    "provider_rate_limited": "The provider answered 429",
    "provider_error": "The provider answered 5xx, 408 or 409, or sent an error in the middle of its reply",
    "provider_unauthorized": "The provider answered 401 or 403",
    "provider_rejected": "The provider refused for another reason, such as no credit or a content filter",
    "reply_truncated": "The reply met the token limit, or ended early",
    "reply_invalid": "The reply was malformed, or past a limit",
    "reply_empty": "The reply had no text and no call",
    "reasoning_rejected": "The provider refused its earlier reasoning, so the call is made again without it",
    "context_overflow": "The provider said that the input is too long, or read only part of it",
    "rejected": "A person rejected the request",
    "denied": "The policy denied the call",
    "expired": "No decision or signal came in time",
    "withdrawn": "The request was withdrawn",
    "outcome_unknown": "A crash interrupted a call, and nobody chose `rerun` or `done`",
    "child_cancelled": "A child session was cancelled",
    "provider_not_configured": "There is no such provider, or its variable or its `ca_file` cannot be read",
    "price_unknown": "The session has a `cost` budget, and the model has no price",
    "credential_unusable": "The credential is unknown, is not for this host, or has no usable value",
    "other_team": "The call would use what is a team's, in a session that is not kept to that team",
}


def failures() -> str:
    rows = (
        (code(reason), code(attribution.value), described(_MEANINGS.get(reason), reason))
        for attribution, reasons in _REASONS.items()
        for reason in reasons
    )
    return page(
        "Failure reasons",
        "`events_app/payloads/attribution.py` and `tests/reference/failures.py`",
        "A failure has a `reason`, and an `attribution` that says where to look for its cause. "
        "Any other reason has the attribution `unknown`.",
        table(("Reason", "Attribution", "Meaning"), rows),
    )
