"""What a provider's error means: retry, compact, or give up."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from events_app.common.masking import clean
from events_app.common.network import root_cause
from sessions_app.inference.base import ProviderError, Reason

LONGEST_MESSAGE = 600
LONGEST_WAIT_SECONDS = 86400

# Overflow has no status of its own, and each server words it differently.
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|model_context_window_exceeded|request_too_large"
    r"|maximum (context|prompt|model) length|(prompt|input) (is )?too long"
    r"|exceed\w* (the |this |model's |available |max |maximum )*context"
    r"|(greater|longer) than the (model's )?context|context (length|size|window) (has been )?exceeded"
    r"|context length of only|input token count.{0,40} exceeds|`max_new_tokens` must be <="
    r"|reduce the length of the messages",
    re.IGNORECASE,
)
# A vendor refuses reasoning that is sent back if it was made under another key, or behind another history.
_STALE_REASONING = re.compile(
    r"invalid_encrypted_content|encrypted[ _]content.{0,80}(verified|decrypted|parsed)"
    r"|invalid .?signature.? in .?thinking|bound to a different conversation|thinking.? blocks.{0,60}modified"
    r"|(invalid|corrupted) thought.signature|thought.signature is not valid|provided without its required",
    re.IGNORECASE,
)
# These come as a 429, but waiting does not help.
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit")

# An error in the middle of a stream comes under status 200, and names its kind instead.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "invalid_prompt": 400,
}


def from_response(status: int, body: object, headers: Mapping[str, str], *, key: str | None) -> ProviderError:
    """`body` is the error's text or JSON, and `headers` are looked up in lower case."""
    error = _innermost(body)
    if 200 <= status < 300:
        status, opening = _status_of(error), "The stream broke off"
    else:
        opening = f"HTTP {status}"
    said = str(error.get("message") or error.get("detail") or error if isinstance(error, dict) else error)
    if 300 <= status < 400:
        said = "Correx follows no redirect; set base_url to the final address."
    # A server may quote the key that it refuses.
    said = clean(said.replace(key, "[key]") if key else said)
    said = " ".join(said[: LONGEST_MESSAGE * 10].split())[:LONGEST_MESSAGE]
    return ProviderError(
        _reason(status, str(error)[: LONGEST_MESSAGE * 10]),
        f"{opening}: {said}" if said else f"{opening}.",
        retry_after=retry_after(headers, datetime.now(UTC)),
    )


def unreachable(address: str, error: BaseException) -> ProviderError:
    return ProviderError("provider_unreachable", f"Cannot reach {address}: {root_cause(error)}")


def retry_after(headers: Mapping[str, str], now: datetime) -> float | None:
    """Seconds to wait, from a number or a date."""
    seconds = _number(headers.get("retry-after-ms", ""))
    if seconds is not None:
        seconds /= 1000
    elif (seconds := _number(text := headers.get("retry-after", ""))) is None:
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(text)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds()
    return None if seconds is None else min(max(seconds, 0), LONGEST_WAIT_SECONDS)


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\s*[0-9]+(\.[0-9]*)?\s*", text) else None


def _innermost(body: object) -> object:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        return body["error"]
    return "" if body is None else body


def _status_of(error: object) -> int:
    for name in (error.get("code"), error.get("type")) if isinstance(error, dict) else ():
        if isinstance(name, int) and 400 <= name < 600:
            return name
        if isinstance(name, str) and name in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[name]
    return 500


def _reason(status: int, error: str) -> Reason:
    if status in (401, 403):
        return "provider_unauthorized"
    if status == 429:
        return "provider_rejected" if _NO_CREDIT.search(error) else "provider_rate_limited"
    if status == 413 or _OVERFLOW.search(error):
        return "context_overflow"
    if status in (400, 422) and _STALE_REASONING.search(error):
        return "reasoning_rejected"
    return "provider_error" if status in (408, 409) or status >= 500 else "provider_rejected"
