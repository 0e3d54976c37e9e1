"""Whose fault a failure is. One table serves live sessions and old events alike."""

from enum import StrEnum


class Attribution(StrEnum):
    AGENT = "agent"
    HARNESS = "harness"
    WORKFLOW = "workflow"
    ENVIRONMENT = "environment"
    PROVIDER = "provider"
    OPERATOR = "operator"
    UNKNOWN = "unknown"


_REASONS = {
    Attribution.AGENT: (
        "max_turns",
        "output_invalid",
        "repeated_failure",
        "budget_exhausted",
        "call_invalid",
    ),
    Attribution.HARNESS: ("internal_error", "tool_crashed", "interrupted"),
    Attribution.WORKFLOW: (
        "no_transition",
        "expression_failed",
        "template_failed",
        "max_visits",
        "max_depth",
        "workflow_failed",
        "child_invalid",
        "invalid_arguments",
        "unknown_tool",
        "context_too_small",
    ),
    Attribution.ENVIRONMENT: (
        "command_failed",
        "tool_failed",
        "tool_limit",
        "tool_timeout",
        "tool_unavailable",
        "workspace_conflict",
        "workspace_unavailable",
    ),
    Attribution.PROVIDER: (
        "provider_unreachable",
        "provider_rate_limited",
        "provider_error",
        "provider_unauthorized",
        "provider_rejected",
        "reply_truncated",
        "reply_invalid",
        "reply_empty",
        "reasoning_rejected",
        "context_overflow",
    ),
    Attribution.OPERATOR: (
        "rejected",
        "denied",
        "expired",
        "withdrawn",
        "outcome_unknown",
        "child_cancelled",
        "provider_not_configured",
        "price_unknown",
        "credential_unusable",
        "other_team",
    ),
}
_LAYERS = {reason: layer for layer, reasons in _REASONS.items() for reason in reasons}


def attribute(reason: str) -> Attribution:
    return _LAYERS.get(reason, Attribution.UNKNOWN)
