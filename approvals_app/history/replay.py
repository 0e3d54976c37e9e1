"""Judges the recorded calls again under a draft policy, in one pass over the log. It writes nothing."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from uuid import UUID

from approvals_app.history import callers, ledger, recorded
from approvals_app.history.amounts import added
from approvals_app.history.callers import Caller, Memberships
from approvals_app.history.findings import Findings
from approvals_app.models import Approval
from approvals_app.policy import verdict as verdicts
from approvals_app.policy.conditions import Starter
from approvals_app.policy.declared_call import for_outsiders
from approvals_app.policy.rules import Measure, Policy
from approvals_app.policy.totals import Scene, Tally
from events_app import store
from events_app.audit.progress import Progress, unwatched
from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, ApprovalResolved
from events_app.payloads.calls import Action, Assessment, ProposedCall, Tier, Verdict
from events_app.payloads.tools import ToolAssessed, ToolRefused, ToolStarted
from events_app.selectors import last_id_before

_READ = (ToolAssessed, ToolStarted, ToolRefused, ApprovalRequested, ApprovalEdited, ApprovalResolved)
# A session that is forgotten is read from the log again if it makes another call.
_SESSIONS_KEPT = 4096


def replay(
    draft: Policy, *, since: datetime | None = None, workflow_id: str = "", progress: Progress = unwatched
) -> Findings:
    """Calls of other workflows, and those before `since`, are not reported but still count in totals."""
    first, last = last_id_before(since) if since else 0, store.last_id()
    run = _Replay(draft, first, workflow_id)
    for event in recorded.events_of([payload.type_name for payload in _READ], first, last):
        run.take(event)
        progress(event.id - first, last - first)
    return run.findings


class _Totals:
    """The draft's totals as they would have stood. Each begins with what had really run by then."""

    def __init__(self, draft: Policy, first: int) -> None:
        self._measures = {measure for rule in draft.rules for measure in rule.measures.values()}
        self._first = first
        self._shared: dict[Measure, Tally] = {}
        self._families: OrderedDict[UUID, dict[Measure, Tally]] = OrderedDict()

    def so_far(self, measure: Measure, caller: Caller, event: Event) -> Fraction:
        tallies = self._tallies(measure, caller, event)
        return sum((tally.total(measure.owner(caller.person), event.at) for tally in tallies), Fraction(0))

    def add(self, call: ProposedCall, scene: "_Then", *, would_run: bool) -> None:
        caller, event = scene.caller, scene.event
        for measure in self._measures:
            amount = added(measure, recorded.Started(event, call, caller), scene.memberships)
            # A call that would not have run opens its tally too, or reading the log later would count it.
            for tally in self._tallies(measure, caller, event)[:1] if amount else ():
                tally.add(measure.owner(caller.person), amount * would_run, event.at)

    def _tallies(self, measure: Measure, caller: Caller, event: Event) -> list[Tally]:
        if measure.per != "session":
            if measure not in self._shared:
                self._shared[measure] = _as_it_ran(measure, (), self._first, event.at)
            return [self._shared[measure]]
        found = []
        for root in caller.roots:
            family = self._families[root] = self._families.pop(root, {})
            if measure not in family:
                family[measure] = _as_it_ran(measure, (root,), event.id - 1, event.at)
            found.append(family[measure])
        while len(self._families) > _SESSIONS_KEPT:
            self._families.popitem(last=False)
        return found


def _as_it_ran(measure: Measure, roots: tuple[UUID, ...], until: int, now: datetime) -> Tally:
    tally = Tally(measure)
    for owner, amount, at in ledger.amounts(measure, roots, ledger.beginning(measure, now), until):
        tally.add(owner, amount, at)
    return tally


@dataclass(frozen=True)
class _Then(Scene):
    event: Event
    caller: Caller
    totals: _Totals
    memberships: Memberships

    def starter(self) -> Starter:
        return self.memberships.starter_at(self.caller, self.event.id)

    def so_far(self, measure: Measure) -> Fraction:
        return self.totals.so_far(measure, self.caller, self.event)


class _Replay:
    """A call that the draft allows runs at once, and one that it denies never runs.

    One that it asks about runs if, and when, it really did.
    """

    def __init__(self, draft: Policy, first: int, workflow_id: str) -> None:
        self.findings = Findings(draft)
        self._draft, self._for_outsiders, self._workflow_id = draft, for_outsiders(draft), workflow_id
        self._totals, self._memberships = _Totals(draft, first), Memberships()
        self._caller_of = lru_cache(maxsize=_SESSIONS_KEPT)(callers.of_session)
        # A verdict is committed with what follows from it, and only that says what the call was.
        self._assessed: dict[UUID, Assessment] = {}
        # The open requests that the draft would have settled with no person.
        self._needless: set[UUID] = set()

    def take(self, event: Event) -> None:
        assessment = self._assessed.pop(event.session_id, None)
        match payload := event.payload:
            case ToolAssessed():
                self._assessed[event.session_id] = payload.assessment
            case ToolStarted() if assessment:
                self._started(event, payload, assessment)
            case ToolRefused() if assessment and assessment.verdict.action == "deny":
                self._denied(event, payload, assessment)
            case ApprovalRequested(kind="outside", terms=terms) if terms.verdict:
                scene = self._scene(event, Caller(payload.origin.starter))
                self._asked(scene, payload, recorded.outside_call_of(terms), terms.verdict)
            case ApprovalRequested(terms=terms) if assessment:
                question = ProposedCall(tool="ask_human", arguments={"question": terms.message}, tier=Tier.T0)
                self._asked(self._scene(event), payload, terms.call or question, assessment.verdict)
            case ApprovalEdited():
                self.findings.answered(payload.approval_id, as_asked=False)
            case ApprovalResolved():
                self._resolved(event, payload)

    def _started(self, event: Event, started: ToolStarted, assessment: Assessment) -> None:
        scene = self._scene(event)
        call = assessment.call or recorded.call_of(started, scene.caller)
        if started.approval_id in self._needless:
            self._needless.remove(started.approval_id)
            return
        # An approved call was reported when it asked.
        action = self._judge(scene, call, None if started.approval_id else assessment.verdict)
        self._totals.add(call, scene, would_run=action != "deny")

    def _denied(self, event: Event, refused: ToolRefused, assessment: Assessment) -> None:
        scene = self._scene(event)
        if Approval.objects.filter(stream_id=event.session_id, call_id=refused.call_id).exists():
            return
        if assessment.call is None:
            self.findings.skipped += self._is_wanted(scene)
        elif self._judge(scene, assessment.call, assessment.verdict) == "allow":
            self._totals.add(assessment.call, scene, would_run=True)

    def _asked(self, scene: _Then, request: ApprovalRequested, call: ProposedCall, verdict: Verdict) -> None:
        if request.replaces in self._needless:
            self._needless.remove(request.replaces)
            self._needless.add(request.approval_id)
        if request.replaces:
            return
        action = self._judge(scene, call, verdict)
        if request.kind == "question":
            return
        if action != "ask":
            self._needless.add(request.approval_id)
            self._totals.add(call, scene, would_run=action == "allow")
        elif self._is_wanted(scene) and verdict.action == "ask" and not scene.event.is_erased:
            self.findings.asked(request.approval_id, call, verdict)

    def _resolved(self, event: Event, outcome: ApprovalResolved) -> None:
        is_approved = outcome.status == "approved"
        self.findings.answered(outcome.approval_id, None if outcome.status == "withdrawn" else is_approved)
        is_outside = is_approved and Approval.objects.filter(id=outcome.approval_id, kind="outside").exists()
        if is_outside and outcome.approval_id not in self._needless:
            _, call, caller = recorded.approved_outside(event)
            scene = self._scene(event, caller)
            self._totals.add(call, scene, would_run=self._judge(scene, call, None) != "deny")
        if is_outside or not is_approved:
            self._needless.discard(outcome.approval_id)

    def _judge(self, scene: _Then, call: ProposedCall, before: Verdict | None) -> Action:
        """Give the draft's verdict, and report it if there is a recorded one to compare it with."""
        if scene.event.is_erased:
            self.findings.skipped += bool(before) and self._is_wanted(scene)
            # It then counts if, and when, it really ran.
            return "ask"
        policy = self._draft if scene.caller.roots else self._for_outsiders
        verdict, hits = verdicts.judged(policy, call, scene.caller.workflow_id, scene)
        if before and self._is_wanted(scene):
            self.findings.judged(scene.event, call, before, verdict, {hit.number for hit in hits})
        return verdict.action

    def _is_wanted(self, scene: _Then) -> bool:
        return self._workflow_id in ("", scene.caller.workflow_id)

    def _scene(self, event: Event, caller: Caller | None = None) -> _Then:
        return _Then(event, caller or self._caller_of(event.session_id), self._totals, self._memberships)
