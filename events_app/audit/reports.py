"""What a verification found, and what it could not prove, in words."""

from dataclasses import dataclass

from events_app.audit.rules import Checker
from events_app.common.visible_text import counted

ERASERS_LISTED = 25


@dataclass(frozen=True)
class Report:
    passed: bool
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)


def report(checker: Checker, *, checked: str, has_key: bool, is_key_pinned: bool) -> Report:
    extent = f"{counted(checker.events, 'event')} in {counted(len(checker.heads), 'stream')}"
    if checker.sessions is not None:
        extent += " (not the whole log)"
    attestations, problems = sorted(checker.attestations, key=lambda each: each.last_id), checker.problems
    if problems.count:
        lines = [f"FAILED: {counted(problems.count, 'problem')} in {extent}.", *problems.lines()]
        if attestations and checker.sessions is None and checker.last_id < attestations[-1].last_id:
            lines.append(
                f"The attestation reaches event {attestations[-1].last_id} and this log only "
                f"{checker.last_id}: its end was cut off, or this is a copy from before the attestation."
            )
    else:
        lines = [f"OK: {extent}. Checked: {checked}."]
        for attestation in attestations:
            lines.append(
                f"They match the attestation of {attestation.at}, up to event {attestation.last_id}, "
                f"signed by {attestation.public_key}."
            )
    if erasers := checker.blanks.by_eraser:
        # In ASCII, as the names in an export are anybody's text.
        shares = [
            f"{count:,} by {ascii(name[:150])[1:-1]}" for name, count in erasers.most_common(ERASERS_LISTED)
        ]
        lines.append(
            f"Erased: the content of {counted(erasers.total(), 'event')} in "
            f"{counted(len(checker.blanks.streams), 'stream')} ({', '.join(shares)})."
        )
    if checker.unknown_events:
        lines.append(f"{counted(checker.unknown_events, 'event')} of a type that this release does not know.")
    limits = _unproved(checker, has_key=has_key, is_key_pinned=is_key_pinned)
    return Report(not problems.count, lines + limits)


def _unproved(checker: Checker, *, has_key: bool, is_key_pinned: bool) -> list[str]:
    limits = []
    if checker.sessions is not None:
        limits.append("This covers only the chosen sessions, and cannot prove anything about the others.")
    if not checker.attestations:
        forger = "someone who holds the key" if has_key else "anyone who could edit the file"
        limits.append(
            "Without an attestation this cannot prove that the newest events or sessions were not removed, "
            f"nor that history was not rewritten by {forger}."
        )
        return limits
    if checker.unattested_events:
        limits.append(
            f"The attestation cannot vouch for {counted(checker.unattested_events, 'later event')}."
        )
    if not is_key_pinned:
        limits.append(
            "Anyone can sign an attestation with a key of their own. Unless you kept this one yourself, "
            "pass the installation's key as --public-key."
        )
    return limits
