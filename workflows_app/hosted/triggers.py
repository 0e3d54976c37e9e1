"""A workflow's `[triggers.NAME]` tables: what starts it when no person does."""

from functools import cache
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from events_app.common.config.faults import suggest
from events_app.common.config.toml import Table
from events_app.common.values import JsonObject
from workflows_app.hosted.schedules import check_cron

Verify = Literal["github", "bearer", "standard-webhooks"]
TriggerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]

_SCHEDULE_KEYS = {"cron", "timezone", "overlap"}
_WEBHOOK_KEYS = {"verify", "secret_env", "when", "key"}


_timezones = cache(available_timezones)


def _known_timezone(name: str) -> str:
    if name not in _timezones():
        raise ValueError(f'is not a time zone such as "Europe/Berlin" ({suggest(name, _timezones()):.100})')
    return name


class Trigger(Table):
    """A schedule, which has `cron`, or a webhook, which has `verify`."""

    cron: (
        Annotated[str, StringConstraints(strip_whitespace=True, max_length=500), AfterValidator(check_cron)]
        | None
    ) = None
    """Minute, hour, day, month and weekday, or a word such as `@daily`. A sixth field in front gives the
    second."""
    timezone: Annotated[str, AfterValidator(_known_timezone)] = "UTC"
    """The time zone of `cron`, such as "Europe/Berlin"."""
    overlap: Literal["skip", "allow"] = "skip"
    """Whether a slot starts a session while the last one is still live."""
    verify: Verify | None = None
    """How a webhook's sender proves itself."""
    secret_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    """The environment variable that holds the secret which the sender shares. For `standard-webhooks` that is
    `whsec_` and base64."""
    when: str | None = None
    """A CEL condition on `body` and `headers`. If it is false, no session starts."""
    key: str | None = None
    """A template. Deliveries with one key start one session. The default is the sender's delivery id."""
    inputs: JsonObject = {}
    """The session's inputs. Templates see `body` and `headers` in a webhook, and `slot` in a schedule."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.cron is None and self.verify is None:
            raise ValueError(
                "give `cron` for a schedule, or `verify` for a webhook: "
                '"github", "bearer" or "standard-webhooks". No webhook goes unverified'
            )
        kind, foreign = ("schedule", _WEBHOOK_KEYS) if self.cron else ("webhook", _SCHEDULE_KEYS)
        if misplaced := self.model_fields_set & foreign:
            raise ValueError(f"`{min(misplaced)}` does not apply to a {kind}")
        if self.verify and not self.secret_env:
            raise ValueError("a webhook needs `secret_env`, the variable that holds its secret")
        return self
