"""The way that a session took through its workflow."""

import json

from django.db.models import Q

from events_app import selectors as log
from events_app.payloads.approvals import ApprovalResolved
from events_app.payloads.stages import StageCompleted, StageStarted
from events_app.selectors import Stream
from workflows_app.diagram.graph import Move

_MOST_ERASED = 1000


def taken(stream: Stream, *, is_erased: bool) -> tuple[set[str], set[Move]]:
    """The stages that were entered, and the moves between them."""
    if is_erased:
        # Only their erasure event still names the stages.
        types = [kind.type_name for kind in (StageStarted, StageCompleted, ApprovalResolved)]
        steps = [(event.type, event.data) for event in log.last(stream.filter(type__in=types), _MOST_ERASED)]
    else:
        telling = Q(type__in=[StageStarted.type_name, ApprovalResolved.type_name])
        telling |= Q(type=StageCompleted.type_name, payload__contains='"failure":{')
        # From the stored text: the prompts and outputs that these events refer to are not needed.
        rows = stream.filter(telling).order_by("sequence").values_list("type", "payload")
        steps = [(kind, json.loads(text)) for kind, text in rows]
    stages, moves = set[str](), set[Move]()
    at, is_approval, detour = None, False, ""
    for kind, data in steps:
        if kind == StageStarted.type_name and "stage" in data:
            stages.add(data["stage"])
            if at is not None:
                moves.add((at, data["stage"], detour) if detour else (at, data["stage"]))
            at, is_approval, detour = data["stage"], data["kind"] == "approval", ""
        elif kind == StageCompleted.type_name and data.get("failure"):
            detour = "error"
        elif is_approval and data.get("status") in ("rejected", "expired"):
            detour = data["status"]
    return stages, moves
