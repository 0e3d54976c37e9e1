"""The `[notifications.NAME]` and `[webhooks.NAME]` tables of the config."""

import os
from datetime import timedelta
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import StringConstraints, model_validator

from approvals_app.models import Approval
from approvals_app.requests import quorums
from events_app import audiences
from events_app.common.config.sections import ConfigSection
from events_app.common.durations import Duration
from events_app.common.errors import CorrexError
from events_app.common.network import NetworkSettings
from workflows_app.hosted.approvers import Groups

UsualTopic = Literal[
    "approval.requested",
    "approval.escalated",
    "approval.resolved",
    "session.completed",
    "session.failed",
    "session.cancelled",
]
WebhookTopic = Literal[UsualTopic, "trigger.skipped"]
ChannelTopic = Literal[WebhookTopic, "approval.expiring"]
REQUESTED = "approval.requested"
ESCALATED = "approval.escalated"
EXPIRING = "approval.expiring"
# These call on people to decide, so they are pointless once a request is settled.
CALLS_TO_DECIDE: tuple[ChannelTopic, ...] = ("approval.requested", "approval.escalated", "approval.expiring")

Variable = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Undelivered(CorrexError):
    """Its message is stored and shown, so it never holds an address: most have a secret in them."""

    code = "undelivered"


def variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise Undelivered(f"The variable {name} is not set.")


class Addressed(NetworkSettings):
    url: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    """The address. Give this or `url_env`."""
    url_env: Variable | None = None
    """The environment variable that holds the address. Prefer it for an address that contains a token."""
    groups: Groups = ()
    """Send only the requests that these groups can decide, which includes those that name no group. What is
    kept to a team is sent only if the team is among them."""
    events: tuple[str, ...]

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url or url_env")
        if self.url is not None and "://" not in self.url:
            raise ValueError("url must start with a scheme, such as https:// or slack://")
        return self

    @model_validator(mode="after")
    def _has_events(self) -> Self:
        if not self.events:
            raise ValueError("events is empty: leave it out to get the usual ones")
        return self

    def can_decide(self, request: Approval) -> bool:
        if not quorums.deciders(request.quorums).isdisjoint(self.groups):
            return True
        return not (self.groups and request.names_groups) and self.is_in(request.audience)

    def is_in(self, audience: str) -> bool:
        """One with no groups is in no team, and none hears of what is one person's own."""
        return audiences.reaches(self.groups, audience)

    def address(self) -> str:
        return self.url or variable(self.url_env or "")


class Channel(Addressed):
    """Somewhere that people read, as an Apprise URL. `ca_file`, `proxy` and `headers` apply to the services
    that Apprise reaches over HTTP, and so not to mail."""

    events: tuple[ChannelTopic, ...] = CALLS_TO_DECIDE
    """What to send."""
    remind_before: Duration = timedelta(minutes=15)
    """How long before its deadline a pending request is announced again, though never before half of its time
    has passed."""


class Webhook(Addressed):
    """A service of your own, which gets signed calls."""

    secret_env: Variable
    """The environment variable that holds the signing key: `whsec_` and then, for example, the output of
    `openssl rand -base64 32`."""
    events: tuple[WebhookTopic, ...] = get_args(UsualTopic)
    """What to send."""

    @model_validator(mode="after")
    def _can_be_sent_to(self) -> Self:
        if self.url and not ((parts := urlsplit(self.url)).scheme in ("http", "https") and parts.hostname):
            raise ValueError("url must be an http:// or https:// address")
        return self


Target = Channel | Webhook

CHANNELS = ConfigSection("notifications", dict[str, Channel])
WEBHOOKS = ConfigSection("webhooks", dict[str, Webhook])


def configured() -> dict[str, Target]:
    """Give the targets by their place in the config, such as `webhooks.ci`."""
    return {
        **{f"notifications.{name}": channel for name, channel in CHANNELS.current().items()},
        **{f"webhooks.{name}": webhook for name, webhook in WEBHOOKS.current().items()},
    }


def announcing() -> list[Target]:
    """The targets that are told of new requests."""
    return [target for target in configured().values() if REQUESTED in target.events]
