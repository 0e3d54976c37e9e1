"""What `correx doctor` says about the policy and the notification targets."""

from collections.abc import Iterator

from approvals_app.models import Delivery, DeliveryStatus
from approvals_app.notifications import targets, transports
from approvals_app.policy import loader
from events_app.common.doctor import Finding


def check_policy() -> Iterator[Finding]:
    policy = loader.current()
    if policy.faults:
        yield Finding("policy", False, f"every call is denied: {'; '.join(map(str, policy.faults))}")
    else:
        yield Finding("policy", True, f"{len(policy.rules)} rule{'s' * (len(policy.rules) != 1)}")


def check_notifications() -> Iterator[Finding]:
    for name, target in targets.configured().items():
        try:
            target.address()
            transports.notifier(target) if isinstance(target, targets.Channel) else transports.signer(target)
        except targets.Undelivered as error:
            yield Finding(name, False, error.message)
            continue
        failing = Delivery.objects.filter(target=name, status=DeliveryStatus.RETRYING).order_by("id")
        if latest := failing.last():
            yield Finding(name, False, f"{failing.count()} waiting to be sent again. {latest.error}")
        else:
            yield Finding(name, True, "no message is waiting to be sent again")
