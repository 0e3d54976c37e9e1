"""Assesses a call under the policy in force and any grant. `ruling` then decides what becomes of it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from uuid import UUID

from approvals_app import grants
from approvals_app.policy import loader, risk
from approvals_app.policy import verdict as verdicts
from approvals_app.policy.rules import Policy
from events_app import canonical, store
from events_app.common.actors import SYSTEM
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.approvals import PolicyChanged
from events_app.payloads.calls import Assessment, Intent, ProposedCall, Risk, Tier, Verdict
from events_app.store import sql

logger = logging.getLogger(__name__)

_BOUND_FIELDS = {"tool", "arguments", "tier", "workspace", "intent", "bound", "sandboxed"}


def assess(call: ProposedCall, *, workflow_id: str, session_id: UUID | None) -> Assessment:
    """Rate and judge a call. With no session, grants are left out."""
    assessment = assess_under(policy_in_force(), call, workflow_id)
    verdict = assessment.verdict
    if session_id is None or verdict.action != "ask" or verdict.approvals > 1:
        return assessment
    grant_id = grants.covering(call, verdict, workflow_id=workflow_id, session_id=session_id)
    if grant_id is None:
        return assessment
    reason = f"Grant {grant_id} allows it. Without one: {verdict.reason}"
    granted = verdict.model_copy(update={"action": "allow", "grant_id": grant_id, "reason": reason})
    return assessment.model_copy(update={"verdict": granted})


def assess_under(policy: Policy, call: ProposedCall, workflow_id: str) -> Assessment:
    """Reads and writes nothing. A fault of ours in rating or judging never lets a call through."""
    try:
        rating = risk.rate(call)
    except Exception:
        logger.exception("A call could not be rated")
        rating = Risk(level="high", reasons=("could not be rated",))
        call = call.model_copy(update={"must_ask": "Its risk could not be rated."})
    try:
        verdict = verdicts.judge(policy, call, workflow_id)
    except Exception:
        logger.exception("A call could not be judged")
        verdict = Verdict(action="deny", reason="The policy could not be applied.", policy_hash=policy.hash)
    return Assessment(risk=rating, verdict=verdict, digest=digest_of(call))


def digest_of(call: ProposedCall) -> str:
    return canonical.digest(call.model_dump(include=_BOUND_FIELDS))


def protected_paths(workflow_id: str) -> list[str]:
    """Patterns, as in `.gitignore`, for the paths under a rule that denies or needs a quorum."""
    return verdicts.protected_paths(loader.current(), workflow_id)


def hidden_paths(workflow_id: str) -> list[str]:
    """Patterns, as in `.gitignore`, for the paths that a rule forbids `read_file` or any command to read."""
    return verdicts.hidden_paths(loader.current(), workflow_id)


def readable(workflow_id: str, tool: str) -> Callable[[str], bool]:
    """For a `tool` that shows many files: whether no rule keeps a path from it, or from `read_file`.

    Rules with no `path` have had their say on the call as a whole.
    """
    policy = loader.current()
    on_paths = replace(policy, rules=tuple(r for r in policy.rules if r.path and r.action != "allow"))

    def is_readable(path: str) -> bool:
        intent = Intent(reads=(path,))
        calls = (ProposedCall(tool=t, arguments={}, tier=Tier.T1, intent=intent) for t in {tool, "read_file"})
        return all(verdicts.judge(on_paths, call, workflow_id).action == "allow" for call in calls)

    return is_readable if on_paths.rules or policy.faults else lambda path: True


def policy_in_force() -> Policy:
    """The policy, recorded in the system stream before anything is judged under it."""
    policy = loader.current()
    if _is_new(policy):
        with store.writing():
            if _is_new(policy):
                faults = tuple(map(str, policy.faults))
                changed = PolicyChanged(policy_hash=policy.hash, text=policy.text, faults=faults)
                store.append(SYSTEM_STREAM, [changed], actor=SYSTEM, after=None)
    return policy


def _is_new(policy: Policy) -> bool:
    recorded = sql.prepared("SELECT hash FROM policy_versions ORDER BY event_id DESC LIMIT 1")
    return recorded[0][0] != policy.hash if recorded else bool(policy.text or policy.faults)
