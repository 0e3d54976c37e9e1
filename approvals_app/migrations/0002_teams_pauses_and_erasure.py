"""The data steps give the rows of 0.1.0 the values that `correx rebuild` would now give them."""

import json
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

RAN_WITHOUT = "What was approved changed first, and the call then ran under a rule or a grant."


def copy_self_approval(apps: Any, schema_editor: object) -> None:
    approvals = apps.get_model("approvals_app", "Approval").objects
    events = apps.get_model("events_app", "StoredEvent").objects.filter(
        type__in=["approval.requested", "approval.edited"], payload__contains='"self_approval":false'
    )
    for event_id, text in events.values_list("id", "payload").iterator():
        payload = json.loads(text)
        if payload["terms"]["self_approval"] is False:
            approvals.filter(id=payload["approval_id"], terms_event_id=event_id).update(self_approval=False)


def mark_unrated(apps: Any, schema_editor: object) -> None:
    apps.get_model("approvals_app", "Approval").objects.filter(tool=None).update(risk_level="unrated")


def end_grants_with_sessions(apps: Any, schema_editor: object) -> None:
    grants = apps.get_model("approvals_app", "Grant").objects.filter(scope="session")
    endings = apps.get_model("events_app", "StoredEvent").objects.filter(
        type__in=["session.completed", "session.failed", "session.cancelled"]
    )
    for grant in list(grants):
        later = endings.filter(session_id=grant.session_id, id__gt=grant.created_event_id)
        end = later.order_by("sequence").values("id", "at").first()
        if end and end["at"] < grant.expires_at and not 0 < (grant.revoked_event_id or 0) < end["id"]:
            grants.filter(id=grant.id).update(expires_at=end["at"], ended_with_session=True)


def mark_unused_approvals(apps: Any, schema_editor: object) -> None:
    """0.1.0 gave an approval that went unused the outcome of the call that ran without it."""
    events = apps.get_model("events_app", "StoredEvent").objects
    approvals = apps.get_model("approvals_app", "Approval").objects
    ended = approvals.filter(outcome__in=["succeeded", "failed", "unknown"])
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
    dependencies = [
        ("approvals_app", "0001_initial"),
        ("events_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="NamedGroup",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("name", models.TextField(db_index=True)),
                ("is_wanted", models.BooleanField(help_text="One more member's approval would count.")),
            ],
            options={
                "db_table": "named_groups",
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("event_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("workflow_id", models.TextField(help_text="Empty for a pause of everything.")),
                ("reason", models.TextField()),
                ("paused_by", models.TextField()),
                ("paused_at", models.DateTimeField()),
            ],
            options={
                "db_table": "pauses",
            },
        ),
        migrations.AddField(
            model_name="approval",
            name="audience",
            field=models.TextField(default="", help_text="Who sees it, besides those whom it names."),
        ),
        migrations.AddField(
            model_name="approval",
            name="earlier_starters",
            field=models.TextField(
                default="", help_text="In a fork, the names of its sources' starters, each between commas."
            ),
        ),
        migrations.AddField(
            model_name="approval",
            name="erased_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="approval",
            name="escalates_at",
            field=models.DateTimeField(help_text="The next escalation, while it is pending.", null=True),
        ),
        migrations.AddField(
            model_name="approval",
            name="names_groups",
            field=models.BooleanField(default=False, help_text="Only its named groups decide it."),
        ),
        migrations.AddField(
            model_name="approval",
            name="quorums_json",
            field=models.TextField(default="[]", help_text="As they stand, after any escalation."),
        ),
        migrations.AddField(
            model_name="approval",
            name="self_approval",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="grant",
            name="ended_with_session",
            field=models.BooleanField(default=False, help_text="`expires_at` is when its session ended."),
        ),
        migrations.AddField(
            model_name="grant",
            name="revoked_because",
            field=models.TextField(default="", help_text="Why Correx ended it, if no person did."),
        ),
        migrations.AddField(
            model_name="vote",
            name="fields_json",
            field=models.TextField(default="{}", help_text="The values that it gave for a form."),
        ),
        migrations.AddField(
            model_name="vote",
            name="groups",
            field=models.TextField(default="", help_text="Those held then, separated by commas."),
        ),
        migrations.AddField(
            model_name="vote",
            name="lapse",
            field=models.TextField(
                default="", help_text="What its author lost while the request was pending."
            ),
        ),
        migrations.AddField(
            model_name="vote",
            name="standing_json",
            field=models.TextField(default="[]", help_text="For each quorum, the groups that it counts for."),
        ),
        migrations.AlterField(
            model_name="vote",
            name="voided",
            field=models.BooleanField(
                help_text="It lapsed, or an edit or its author's later vote took its place."
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["audience", "requested_event_id"], name="approvals_by_audience"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("erased_at", None), ("resolved_at__isnull", False), ("session_id", None)),
                fields=["resolved_at"],
                name="approvals_retained",
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["status", "escalates_at"], name="approvals_by_escalation"),
        ),
        migrations.AddIndex(
            model_name="grant",
            index=models.Index(fields=["session_id"], name="grants_by_session"),
        ),
        migrations.AddField(
            model_name="namedgroup",
            name="approval",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="named",
                to="approvals_app.approval",
            ),
        ),
        migrations.RunPython(copy_self_approval, migrations.RunPython.noop),
        migrations.RunPython(mark_unrated, migrations.RunPython.noop),
        migrations.RunPython(end_grants_with_sessions, migrations.RunPython.noop),
        migrations.RunPython(mark_unused_approvals, migrations.RunPython.noop),
    ]
