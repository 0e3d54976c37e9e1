"""What `correx doctor` says about the policy, the approvers and the notification targets."""

from collections.abc import Iterator
from typing import NamedTuple

from approvals_app.models import Delivery, DeliveryStatus
from approvals_app.notifications import targets, transports
from approvals_app.policy import loader
from approvals_app.requests import quorums, reach
from events_app.common.doctor import Finding
from events_app.common.network import NetworkMisconfigured
from events_app.common.visible_text import counted
from workflows_app import registry
from workflows_app.hosted.approvers import NamesApprovers
from workflows_app.hosted.definition import ApprovalStage


def check_policy() -> Iterator[Finding]:
    policy = loader.current()
    if policy.faults:
        yield Finding("policy", False, f"every call is denied: {'; '.join(map(str, policy.faults))}")
    else:
        yield Finding("policy", True, counted(len(policy.rules), "rule"))


def check_approvers() -> Iterator[Finding]:
    wants = [want for want in _wants() if want.rule.approvers or want.rule.escalate or want.approvals > 1]
    people, faults = reach.approvers() if wants else [], []
    for where, rule, count, teams in wants:
        if shortfall := reach.shortfall(people, quorums.of_rule(rule, count, where), count, teams=teams):
            faults.append(f"{where}: {shortfall}")
        elif rule.escalate and all(person.groups.isdisjoint(rule.escalate.to) for person in people):
            faults.append(
                f"{where}: It escalates to {' or '.join(rule.escalate.to)}, which no approver is in."
            )
    yield from (Finding("approvers", False, fault) for fault in faults)
    if wants and not faults:
        yield Finding("approvers", True, "there are enough people for every rule and stage")
    announcing = targets.announcing()
    for where, rule, _, teams in wants if announcing else ():
        for groups in filter(None, (rule.approvers, rule.escalate.to if rule.escalate else ())):
            if not any(set(groups) & set(each.groups) or not (each.groups or teams) for each in announcing):
                advice = f"{where}: no notification target hears {' or '.join(groups)}."
                yield Finding("approvers", True, advice, is_warning=True)


def check_notifications() -> Iterator[Finding]:
    for name, target in targets.configured().items():
        try:
            target.address()
            target.route()
            target.request_headers()
            transports.notifier(target) if isinstance(target, targets.Channel) else transports.signer(target)
        except (targets.Undelivered, NetworkMisconfigured) as error:
            yield Finding(name, False, error.message)
            continue
        failing = Delivery.objects.filter(target=name, status=DeliveryStatus.RETRYING).order_by("id")
        if latest := failing.last():
            yield Finding(name, False, f"{failing.count()} waiting to be sent again. {latest.error}")
        else:
            yield Finding(name, True, "no message is waiting to be sent again")


class _Want(NamedTuple):
    where: str
    rule: NamesApprovers
    approvals: int
    teams: tuple[str, ...] = ()


def _wants() -> Iterator[_Want]:
    for number, rule in enumerate(loader.current().rules, 1):
        yield _Want(f"{rule.label(number)} of the policy", rule, rule.approvals)
    for entry in registry.entries():
        for name, stage in entry.version.workflow.stages.items() if entry.version else ():
            if isinstance(stage, ApprovalStage) and not entry.is_untouched_example:
                teams = (entry.team,) if entry.team else ()
                yield _Want(f"stage {name} of {entry.id}", stage, stage.approvals, teams)
