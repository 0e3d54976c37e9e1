import json
from typing import Any

from django.db import migrations

RAN_WITHOUT = "What was approved changed first, and the call then ran under a rule or a grant."


def mark_unused(apps: Any, schema_editor: Any) -> None:
    """Such an approval used to be given the outcome of the call that ran without it."""
    events = apps.get_model("events_app", "StoredEvent").objects
    approvals = apps.get_model("approvals_app", "Approval").objects
    ended = approvals.filter(outcome__in=["succeeded", "failed", "unknown"], erased_at=None)
    unused = []
    for key, stream_id, sequence, ending_id in ended.values_list(
        "id", "stream_id", "sequence", "outcome_event_id"
    ).iterator():
        later = events.filter(session_id=stream_id, sequence__gt=sequence).order_by("sequence")
        if later.filter(payload__contains=f'"approval_id":"{key}","arguments"').values("id")[:1]:
            continue
        ending = events.get(id=ending_id)
        if ending.type == "tool.interrupted" or json.loads(ending.payload).get("receipt"):
            unused.append(key)
    for key in unused:
        approvals.filter(id=key).update(outcome="stale", outcome_detail=RAN_WITHOUT)


class Migration(migrations.Migration):
    dependencies = [("approvals_app", "0009_earlier_starters"), ("events_app", "0001_initial")]

    operations = [migrations.RunPython(mark_unused, migrations.RunPython.noop)]
