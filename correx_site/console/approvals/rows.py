"""A request in a line, and the words on its buttons."""

from collections.abc import Iterable
from dataclasses import dataclass

from approvals_app import selectors
from approvals_app.models import Approval, DeliveryStatus
from approvals_app.replies import ApprovalReply, DeliveryReply
from events_app.payloads.approvals import Terms

UNDELIVERED = (DeliveryStatus.RETRYING, DeliveryStatus.GIVEN_UP)

# Each kind's name, icon, and what approving and rejecting it does.
_KINDS = {
    "tool": ("Tool call", "terminal", "Approve and run", "Reject, do not run"),
    "stage": ("Approval step", "flag", "Approve and continue", "Reject this step"),
    "question": ("Question", "chat", "Send the answer", "Decline to answer"),
    "unknown_outcome": ("Unknown outcome", "alert", "Go on as chosen", ""),
    "checkpoint": ("Checkpoint", "flag", "Send this choice", "Reject this step"),
    "outside": ("Outside request", "outside", "Approve, let it proceed", "Reject, stop it"),
}
_OUTCOMES = {
    "waiting": ("busy", "About to run"),
    "running": ("busy", "Running"),
    "succeeded": ("good", "It worked"),
    "failed": ("bad", "It failed"),
    "unknown": ("warn", "Its outcome is unknown"),
    "stale": ("warn", "It was asked again"),
    "not_run": ("plain", "It did not run"),
}


@dataclass(frozen=True)
class Row:
    approval: ApprovalReply

    @property
    def kind(self) -> str:
        return _KINDS[self.approval.kind][0]

    @property
    def icon(self) -> str:
        return "file" if self.approval.preview_format == "diff" else _KINDS[self.approval.kind][1]

    @property
    def is_command(self) -> bool:
        return self.approval.kind == "tool" and self.approval.preview_format == "command"

    @property
    def is_rated(self) -> bool:
        return self.approval.risk.level != "unrated"

    @property
    def action(self) -> str:
        if self.is_command:
            return self.approval.preview.strip()[:300].replace("\n", " ↵ ")
        return self.approval.message.strip()[:300]

    @property
    def outcome(self) -> tuple[str, str] | None:
        """A tone and a few words."""
        return _OUTCOMES[self.approval.outcome.status] if self.approval.outcome else None

    @property
    def undelivered(self) -> list[DeliveryReply]:
        return [sent for sent in self.approval.notifications if sent.status in UNDELIVERED]


def describe_rows(approvals: Iterable[Approval]) -> list[Row]:
    return [Row(reply) for reply in selectors.describe_all(list(approvals))]


def approve_label(kind: str, terms: Terms, votes_so_far: int) -> str:
    if votes_so_far + 1 < terms.required:
        return f"Vote to approve ({votes_so_far + 1} of {terms.required})"
    if kind == "tool" and terms.call and terms.call.preview_format == "diff":
        return "Approve and write"
    return _KINDS[kind][2]


def reject_label(kind: str) -> str:
    """Give the reject button's text, which is empty where the options already say every way to go on."""
    return _KINDS[kind][3]
