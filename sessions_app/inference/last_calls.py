"""How each provider's latest real call went. A provider can list its models and still refuse every call."""

import json
import re
from typing import Literal, NamedTuple

from events_app import canonical, store
from events_app.models import StoredEvent
from events_app.payloads.inference import InferenceCompleted, InferenceFailed

# How far back in the log a call is looked for, so that an idle provider costs little on any log.
EVENTS_SEARCHED = 20_000

# The other reasons are faults of one request or one reply.
_FAULTS = {
    "provider_unreachable": "could not reach it",
    "provider_rate_limited": "met its rate limit",
    "provider_error": "failed on its side",
    "provider_unauthorized": "was refused for its key",
    "provider_rejected": "was refused",
}
_STATUS = re.compile(r"HTTP \d{3}")


class LastCall(NamedTuple):
    outcome: Literal["worked", "failed"]
    detail: str


def last_call(provider: str) -> LastCall | None:
    named = f'"provider":{canonical.dumps(provider)}'
    calls = StoredEvent.objects.filter(payload__contains=named).order_by("-id")
    since = store.last_id() - EVENTS_SEARCHED
    worked = (
        calls.filter(type=InferenceCompleted.type_name, id__gt=since).values_list("id", flat=True).first()
    )
    failures = calls.filter(type=InferenceFailed.type_name, id__gt=worked or since)
    for at, text in failures.values_list("at", "payload")[:20]:
        failed = json.loads(text)
        if fault := _FAULTS.get(failed["reason"]):
            # The provider's own words may quote a session that the reader cannot see.
            status = f" ({found[0]})" if (found := _STATUS.match(failed["message"])) else ""
            return LastCall("failed", f"Its last call, at {at:%Y-%m-%d %H:%M} UTC, {fault}{status}.")
    return LastCall("worked", "Its last call worked.") if worked else None
