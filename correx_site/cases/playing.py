"""Takes a case's session to its end. It plays the runner and the people, and moves the clock over waits."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import UUID, uuid4

import time_machine
from django.contrib.auth.models import User

from approvals_app import services as approvals
from approvals_app.bodies import Decision as Vote
from approvals_app.models import Approval
from approvals_app.requests import quorums
from approvals_app.requests.stream import History
from correx_site.accounts import services as accounts
from correx_site.cases.comparing import Difference, differences, shown
from correx_site.cases.definition import Case, Decision, Signal
from correx_site.cases.script import Script, Unscripted, WorkerDied
from correx_site.cases.trail import outcome_of, trail
from correx_site.cases.world import ScriptedWorld
from events_app.common.actors import Principal, Role, local_principal
from events_app.common.errors import BadInput, CorrexError
from events_app.common.visible_text import quoted
from events_app.common.web.parsing import validated
from events_app.common.web.principals import principal_for
from events_app.store import listeners
from sessions_app import services, signals, stand_ins
from sessions_app.bodies import SignalRequest, StartRequest
from sessions_app.guided import dispatch
from sessions_app.guided.models import GuidedSession
from sessions_app.hosted import state_cache
from sessions_app.hosted.advance import advance
from sessions_app.models import ACTIVE, Session, Status
from sessions_app.runners import job
from workflows_app import registry


@dataclass(frozen=True)
class Findings:
    # What kept the case from going as it is written.
    problems: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()


def play(case: Case) -> Findings:
    """The caller provides an empty installation."""
    with ExitStack() as stack:
        clock = stack.enter_context(time_machine.travel(case.starts_at.astimezone(UTC), tick=False))
        script = Script(case, lambda moment: clock.move_to(moment.astimezone(UTC)))
        stack.callback(listeners.subscribe(script.follow))
        stack.enter_context(stand_ins.using(ScriptedWorld(script)))
        entry = registry.find(case.workflow)
        player = (_Walker if entry and entry.kind == "guided" else _Player)(script)
        try:
            player.play()
            problems = list(script.left_over())
        except (Unscripted, CorrexError) as error:
            problems = [str(error)]
        outcome = outcome_of(trail(player.root_id))
        found = tuple(differences(case.expect, outcome))
        return Findings((*problems, *(player.notes if found or problems else ())), found)


class _Player:
    def __init__(self, script: Script) -> None:
        self._script, self._case = script, script.case
        self._resumes = self._case.resumes
        # What people are going to do, and when.
        self._planned: list[tuple[datetime, Callable[[], object]]] = []
        self._seen: set[object] = set()
        self._is_unanswered = False
        self.notes: list[str] = []
        self._starter = _person(self._case.starter, self._case.starter_groups)
        self.root_id = self._start()

    def _start(self) -> UUID:
        request = StartRequest(
            workflow_id=self._case.workflow,
            inputs=self._case.inputs,
            workspace=self._case.workspace.name,
            session_id=self._case.session_id or uuid4(),
        )
        root_id = services.start_session(self._starter, request).session_id
        # Another case may have used this id.
        state_cache.recall(root_id)
        return root_id

    def play(self) -> None:
        while True:
            self._advance_all()
            root = Session.objects.get(id=self.root_id)
            if root.status == Status.FAILED and self._resumes:
                self._resumes -= 1
                services.resume_session(self._starter, self.root_id)
                continue
            if root.status not in ACTIVE:
                break
            self._plan_decisions()
            self._plan_signals()
            if not self._planned and self._cancelled():
                break
            if not self._planned and self._is_unanswered and self._case.expect.status == "waiting":
                break
            if not self._move_on():
                break
        if self._resumes:
            raise Unscripted(
                f"The session was to be resumed {self._case.resumes} times, and failed less often."
            )

    def _advance_all(self) -> None:
        while due := list(job.due().order_by("started_event_id")[:1]):
            self._script.at = self._script.position_of(due[0])
            try:
                with suppress(WorkerDied):
                    advance(due[0])
            except Unscripted:
                if not self._cancelled():
                    raise

    def _cancelled(self) -> bool:
        stage = self._script.position_of(self.root_id).stage
        if self._case.cancel_in is None or self._case.cancel_in != stage or any(self._script.left_over()):
            return False
        services.cancel_session(self._starter, self.root_id)
        return True

    def _plan_decisions(self) -> None:
        pending = Approval.objects.filter(status="pending").order_by("requested_event_id")
        for request in (row for row in pending if row.id not in self._seen):
            self._seen.add(request.id)
            at, tool = self._script.position_of(request.stream_id), request.tool
            entry = self._script.decisions.take(at, partial(_is_about, tool))
            if entry is None:
                self._is_unanswered = True
                self.notes.append(f"No decision is left for {quoted(request.summary)} in {at}.")
            elif entry.decision != "ignore":
                self._plan(entry.after, partial(self._decide, request.id, entry))

    def _plan_signals(self) -> None:
        for session_id in Session.objects.filter(waiting_for="signal").values_list("id", flat=True):
            started, at = (
                state_cache.load_state(session_id).current.started,
                self._script.position_of(session_id),
            )
            if (session_id, started) in self._seen:
                continue
            self._seen.add((session_id, started))
            entry = self._script.signals.take(at, partial(_is_for, started.signal, started.visit))
            if entry is None:
                self._is_unanswered = True
                self.notes.append(f"No signal {started.signal} is left for {at}.")
            else:
                self._plan(entry.after, partial(self._send, session_id, entry))

    def _plan(self, after: timedelta | None, act: Callable[[], object]) -> None:
        self._planned.append((datetime.now(UTC) + (after or timedelta()), act))
        self._planned.sort(key=lambda planned: planned[0])

    def _move_on(self) -> bool:
        """Go to the next moment at which anything happens, if there is one."""
        moments = [
            *(at for at, _ in self._planned),
            *Session.objects.exclude(wake_at=None).values_list("wake_at", flat=True),
            *Approval.objects.filter(status="pending").values_list("expires_at", flat=True),
        ]
        if not moments:
            return False
        now = max(min(filter(None, moments)), datetime.now(UTC))
        self._script.move_clock(now)
        approvals.expire_due()
        while self._planned and self._planned[0][0] <= now:
            self._planned.pop(0)[1]()
        return True

    def _decide(self, approval_id: UUID, entry: Decision) -> None:
        request = History.of(approval_id).request
        people = entry.by or (f"{self._case.starter}-approver-{number}" for number in range(1, 1000))
        for position, name in enumerate(people):
            # People who come too late find nothing to decide.
            if request.resolution:
                return
            named = quorums.deciders(request.terms.quorums)
            groups = tuple(named) if entry.groups is None else entry.groups
            first = {"comment": entry.comment, "arguments": entry.edit} if position == 0 else {}
            vote = {
                "decision": entry.decision,
                "digest": request.terms.digest,
                "option": entry.option,
                "fields": entry.fields,
                **first,
            }
            person = self._starter if name == self._case.starter else _person(name, groups)
            try:
                approvals.decide(person, approval_id, validated(Vote, vote))
            except CorrexError as error:
                raise Unscripted(
                    f"{name} could not decide {quoted(request.terms.message)}. {error}"
                ) from error
            request = History.of(approval_id).request

    def _send(self, session_id: UUID, entry: Signal) -> None:
        data = entry.data if entry.data_json is None else entry.data_json
        with suppress(services.WrongStatus):
            signals.send_signal(self._starter, session_id, entry.name, SignalRequest(data=data))


class _Walker(_Player):
    """Plays the outside agent of a guided workflow. The replies hold the calls that it makes over MCP."""

    def _start(self) -> UUID:
        started = dispatch.handle(
            self._starter, "start_session", {"workflow_id": self._case.workflow} | self._case.inputs
        )
        if started.is_error:
            raise BadInput(started.text)
        session = GuidedSession.objects.get()
        self._index = session.index
        return session.id

    def play(self) -> None:
        at = self._script.position_of(self.root_id)
        while reply := self._script.replies.take(at, lambda entry: True):
            for call in reply.calls:
                result = dispatch.handle(self._starter, call.tool, {"session_index": self._index} | call.args)
                warnings = (result.meta or {}).get("validation", {}).get("warnings", [])
                if result.is_error or warnings:
                    said = (
                        f"was refused: {result.text}" if result.is_error else f"got a warning: {warnings[0]}"
                    )
                    raise Unscripted(f"{call.tool} {shown(call.args)} {said}")
                self._plan_decisions()
                while self._planned:
                    self._move_on()


def _is_about(tool: str | None, entry: Decision) -> bool:
    return entry.tool in (None, tool)


def _is_for(name: str | None, visit: int, entry: Signal) -> bool:
    return entry.name == name and entry.visit in (None, visit)


def _person(name: str, groups: tuple[str, ...]) -> Principal:
    if not User.objects.filter(username=name).exists():
        accounts.add_user(local_principal(), name, [Role.ADMIN])
    accounts.set_groups(local_principal(), name, groups)
    return principal_for(accounts.find_user(name))
