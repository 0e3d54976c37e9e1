"""Which provider gets the next attempt at a model call, and when."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from events_app.payloads.inference import InferenceFailed
from events_app.payloads.sessions import Failure
from sessions_app.hosted.rules.state import Agent
from sessions_app.hosted.rules.steps import End, Wait
from workflows_app.hosted.definition import Retry

LONGEST_WAIT = timedelta(hours=24)

_TRANSIENT = (
    "provider_unreachable",
    "provider_rate_limited",
    "provider_error",
    "reply_truncated",
    "reply_invalid",
    "reply_empty",
)
# These say nothing against the provider, so they are tried again at once, under bounds of their own.
_IMMEDIATE = {"context_overflow": 5, "interrupted": 10, "reasoning_rejected": 2}


def backoff(retry: Retry, failures: int) -> timedelta:
    seconds = retry.backoff.total_seconds() * 2 ** min(failures - 1, 30)
    return timedelta(seconds=min(seconds, LONGEST_WAIT.total_seconds()))


def retry_at(
    earlier: Sequence[InferenceFailed], reason: str, retry_after: float | None, retry: Retry, now: datetime
) -> datetime | None:
    """Say when to try a provider again after its `earlier` failures and this one, or None to give it up."""
    if reason in _IMMEDIATE:
        count = 1 + sum(failure.reason == reason for failure in earlier)
        return now if count < _IMMEDIATE[reason] else None
    count = 1 + sum(failure.reason in _TRANSIENT for failure in earlier)
    if reason not in _TRANSIENT or count >= retry.attempts:
        return None
    if retry_after is None:
        return now + backoff(retry, count)
    return now + timedelta(seconds=min(max(retry_after, 0), LONGEST_WAIT.total_seconds()))


def choose(providers: Sequence[str], agent: Agent, now: datetime) -> str | Wait | End:
    """The first provider that is ready, so a fallback serves while the one before it is backing off."""
    given_up = {failure.provider for failure in agent.failed_attempts if failure.retry_at is None}
    ready_at = {name: agent.not_before.get(name, now) for name in providers if name not in given_up}
    if not ready_at:
        last = agent.failed_attempts[-1]
        return End(Failure.of(last.reason, f"{last.provider}: {last.message}"))
    return next((name for name, at in ready_at.items() if at <= now), None) or Wait(
        "retry", min(ready_at.values())
    )
