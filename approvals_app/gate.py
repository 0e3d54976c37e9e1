"""Assesses a call under the policy in force and any grant. `ruling` then decides what becomes of it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from uuid import UUID

from approvals_app import grants
from approvals_app.history import callers, ledger
from approvals_app.policy import loader, origin, risk
from approvals_app.policy import verdict as verdicts
from approvals_app.policy.rules import Policy
from approvals_app.policy.totals import UNKNOWN, Scene
from events_app import canonical, store
from events_app.common.actors import SYSTEM
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.approvals import PolicyChanged
from events_app.payloads.calls import Assessment, Intent, ProposedCall, Risk, Tier, Verdict
from events_app.store import sql

logger = logging.getLogger(__name__)

_BOUND_FIELDS = {"tool", "arguments", "tier", "workspace", "intent", "bound", "sandboxed"}


def assess(
    call: ProposedCall, *, workflow_id: str, session_id: UUID | None, with_grants: bool = True
) -> Assessment:
    """Rate and judge a call. With no session, its starter and history are unknown, and count against it.

    Append its `ToolAssessed` together with the call's intent. That raises `JudgeAgain` if a total has moved.
    """
    assessment = assess_under(policy_in_force(), call, workflow_id, _scene(session_id))
    verdict = assessment.verdict
    if session_id is None or not with_grants or verdict.action != "ask" or not verdict.takes_grant:
        return assessment
    grant_id = grants.covering(call, verdict, workflow_id=workflow_id, session_id=session_id)
    if grant_id is None:
        return assessment
    reason = f"Grant {grant_id} allows it. Without one: {verdict.reason}"
    granted = verdict.model_copy(update={"action": "allow", "grant_id": grant_id, "reason": reason})
    return assessment.model_copy(update={"verdict": granted, "call": _as_judged(call)})


def assess_under(policy: Policy, call: ProposedCall, workflow_id: str, scene: Scene = UNKNOWN) -> Assessment:
    """Writes nothing. A fault of ours in rating or judging never lets a call through."""
    try:
        rating = risk.rate(call)
    except Exception:
        logger.exception("A call could not be rated")
        rating = Risk(level="high", reasons=("could not be rated",))
        call = call.model_copy(update={"must_ask": "Its risk could not be rated."})
    try:
        verdict = verdicts.judge(policy, call, workflow_id, scene)
    except store.DATABASE_TROUBLE:
        # The database being away is no verdict, and the caller tries again.
        raise
    except Exception:
        logger.exception("A call could not be judged")
        verdict = Verdict(action="deny", reason="The policy could not be applied.", policy_hash=policy.hash)
    denied = _as_judged(call) if verdict.action == "deny" else None
    return Assessment(risk=rating, verdict=verdict, digest=digest_of(call), call=denied)


def rules_against(call: ProposedCall, workflow_id: str, session_id: UUID) -> set[int]:
    """The numbers of the rules that would ask about a call, or deny it."""
    _, hits = verdicts.judged(policy_in_force(), call, workflow_id, _scene(session_id))
    return {hit.number for hit in hits if hit.rule.action != "allow"}


def digest_of(call: ProposedCall) -> str:
    return canonical.digest(call.model_dump(include=_BOUND_FIELDS))


def protected_paths(workflow_id: str, session_id: UUID | None = None) -> list[str]:
    """Patterns, as in `.gitignore`, for the paths under a rule that denies or needs a quorum."""
    return verdicts.protected_paths(_standing(workflow_id, session_id), workflow_id)


def hidden_paths(workflow_id: str, session_id: UUID | None = None) -> list[str]:
    """Patterns, as in `.gitignore`, for the paths that a rule forbids `read_file` or any command to read."""
    return verdicts.hidden_paths(_standing(workflow_id, session_id), workflow_id)


def readable(workflow_id: str, tool: str, session_id: UUID | None = None) -> Callable[[str], bool]:
    """For a `tool` that shows many files: whether no rule keeps a path from it, or from `read_file`.

    Rules with no `path` have had their say on the call as a whole.
    """
    policy = _standing(workflow_id, session_id)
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
        source = origin.of(loader.policy_path(), policy.text)
        with store.writing():
            if _is_new(policy):
                faults = tuple(map(str, policy.faults))
                changed = PolicyChanged(policy_hash=policy.hash, text=policy.text, faults=faults, **source)
                store.append(SYSTEM_STREAM, [changed], actor=SYSTEM, after=None)
    return policy


def _scene(session_id: UUID | None) -> Scene:
    return ledger.Live(lambda: callers.of_session(session_id)) if session_id else UNKNOWN


def _standing(workflow_id: str, session_id: UUID | None) -> Policy:
    return verdicts.standing(loader.current(), workflow_id, _scene(session_id))


def _as_judged(call: ProposedCall) -> ProposedCall:
    return call.model_copy(update={"preview": "", "summary": "", "bound": {}})


def _is_new(policy: Policy) -> bool:
    recorded = sql.prepared("SELECT hash FROM policy_versions ORDER BY event_id DESC LIMIT 1")
    return recorded[0][0] != policy.hash if recorded else bool(policy.text or policy.faults)
