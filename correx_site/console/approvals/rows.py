"""A request in a line, and the words on its buttons."""

from collections.abc import Iterable
from dataclasses import dataclass

from approvals_app import inbox, selectors
from approvals_app.models import Approval, DeliveryStatus
from approvals_app.replies import ApprovalReply, DeliveryReply
from correx_site.console.approvals.background import inputs_of
from events_app.common.actors import Principal, Role
from events_app.payloads.approvals import Terms
from sessions_app import captions

UNDELIVERED = (DeliveryStatus.RETRYING, DeliveryStatus.GIVEN_UP)

# Each kind's name, icon, and what approving it does.
_KINDS = {
    "tool": ("Tool call", "terminal", "Approve and run"),
    "stage": ("Approval step", "flag", "Approve and continue"),
    "question": ("Question", "chat", "Send the answer"),
    "unknown_outcome": ("Unknown outcome", "alert", "Go on as chosen"),
    "checkpoint": ("Checkpoint", "flag", "Send this choice"),
    "outside": ("Outside request", "outside", "Approve, let it proceed"),
}
# Where "approved" and "rejected" would misstate what the person did.
_STATUSES = {
    ("question", "approved"): "Answered",
    ("question", "rejected"): "Declined",
    ("checkpoint", "approved"): "Answered",
    ("unknown_outcome", "approved"): "Decided",
}
_OUTCOMES = {
    "waiting": ("busy", "About to run"),
    "running": ("busy", "Running"),
    "succeeded": ("good", "It worked"),
    "failed": ("bad", "It failed"),
    "unknown": ("warn", "Its outcome is unknown"),
    "stale": ("warn", "The approval was not used"),
    "not_run": ("plain", "It did not run"),
}


@dataclass(frozen=True)
class Row:
    approval: ApprovalReply
    # What its session was started to do.
    task: str = ""
    # A tone, and why it does not need this reader.
    mark: tuple[str, str] | None = None

    @property
    def status(self) -> str:
        return _STATUSES.get((self.approval.kind, self.approval.status), self.approval.status.capitalize())

    @property
    def is_escalated(self) -> bool:
        return any(quorum.escalated for quorum in self.approval.quorums)

    @property
    def arguments(self) -> str:
        """What tells this call from others of its tool, where the title does not."""
        approval = self.approval
        if self.is_command or approval.preview_format == "diff":
            return ""
        if approval.preview_format == "command":
            return approval.preview.strip()[: captions.LINE].replace("\n", " ↵ ")
        return captions.in_a_line(approval.arguments or {})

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
        # A row is one line, in which a heading would otherwise run into the sentence beneath it.
        return self.approval.message.strip()[:300].replace("\n\n", " · ")

    @property
    def outcome(self) -> tuple[str, str] | None:
        """A tone and a few words."""
        return _OUTCOMES[self.approval.outcome.status] if self.approval.outcome else None

    @property
    def undelivered(self) -> list[DeliveryReply]:
        return [sent for sent in self.approval.notifications if sent.status in UNDELIVERED]


def describe_rows(approvals: Iterable[Approval]) -> list[Row]:
    return [Row(reply) for reply in selectors.describe_all(list(approvals))]


def rows_for(principal: Principal, approvals: Iterable[Approval]) -> list[Row]:
    """Rows that also say what each session is for, and which requests do not need this reader."""
    replies = selectors.describe_all(list(approvals))
    needing = set(
        inbox.needing(principal).filter(id__in=[one.id for one in replies]).values_list("id", flat=True)
    )
    inputs = inputs_of(principal, {one.session_id for one in replies if one.session_id})
    return [
        Row(
            one,
            captions.about(inputs.get(one.session_id, {})) if one.session_id else "",
            None if one.id in needing or one.status != "pending" else _mark(one, principal),
        )
        for one in replies
    ]


def approve_label(kind: str, terms: Terms, votes_so_far: int) -> str:
    if votes_so_far + 1 < terms.required:
        return f"Vote to approve ({votes_so_far + 1} of {terms.required})"
    if kind == "tool" and terms.call and terms.call.preview_format == "diff":
        return "Approve and write"
    return _KINDS[kind][2]


def _mark(approval: ApprovalReply, principal: Principal) -> tuple[str, str]:
    if any(vote.actor.is_same_person(principal.actor) for vote in approval.votes):
        return "good", "You voted"
    if not principal.has(Role.APPROVER):
        return "plain", "For an approver"
    if not approval.self_approval and approval.starter.is_same_person(principal.actor):
        return "plain", "Your own"
    unmet = [quorum for quorum in approval.quorums if quorum.approved_votes < quorum.approvals]
    groups = dict.fromkeys(group for quorum in unmet for group in quorum.groups) or approval.approvers
    return "plain", f"For {', '.join(groups) or 'its team'}"
