import tomllib
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from events_app import encoding
from sessions_app.captions import columns_of

BATCH = 500


def caption_stored_sessions(apps: Any, schema_editor: object) -> None:
    """Give the sessions of 0.1.0 the captions that `correx rebuild` would give them."""
    sessions = apps.get_model("sessions_app", "Session").objects
    events = apps.get_model("events_app", "StoredEvent").objects
    artifacts = apps.get_model("events_app", "Artifact").objects
    Caption = apps.get_model("sessions_app", "Caption")

    def data_of(**lookup: Any) -> dict[str, Any]:
        text = events.filter(**lookup).values_list("payload", flat=True).get()
        held = artifacts.filter(sha256__in=encoding.references(text)).values_list("sha256", "content")
        return encoding.decode(text, {address: bytes(content) for address, content in held})

    titles = {}
    versions = apps.get_model("workflows_app", "WorkflowVersion").objects
    hosted = versions.filter(hash__in=sessions.filter(kind="hosted").values("workflow_hash"))
    for key, event_id in hosted.values_list("hash", "event_id"):
        titles[key] = tomllib.loads(data_of(id=event_id)["text"]).get("title", "")

    rows = []
    for key, kind, pinned in list(sessions.values_list("id", "kind", "workflow_hash")):
        if kind == "guided":
            opened = data_of(session_id=key, sequence=2)
            request = opened.get("variables", {}).get("user_request", "")
            columns = columns_of(opened.get("workflow_title", ""), {"user_request": request})
        else:
            columns = columns_of(titles.get(pinned, ""), data_of(session_id=key, sequence=1)["inputs"])
        rows.append(Caption(session_id=key, **columns))
        if len(rows) == BATCH:
            Caption.objects.bulk_create(rows)
            rows = []
    Caption.objects.bulk_create(rows)


class Migration(migrations.Migration):
    dependencies = [
        ("events_app", "0002_teams_and_erasure"),
        ("sessions_app", "0001_initial"),
        ("workflows_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Caption",
            fields=[
                (
                    "session",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        serialize=False,
                        to="sessions_app.session",
                    ),
                ),
                (
                    "title",
                    models.TextField(help_text="Its workflow's title, in the version that it started on."),
                ),
                ("about", models.TextField(help_text="Its task or its inputs, in a line.")),
                (
                    "words",
                    models.TextField(help_text="The title and the inputs' values, folded for searching."),
                ),
            ],
            options={
                "db_table": "session_captions",
            },
        ),
        migrations.CreateModel(
            name="GovernedCall",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("session_id", models.UUIDField()),
                ("sequence", models.IntegerField(help_text="Of its first event.")),
                (
                    "last_sequence",
                    models.IntegerField(help_text="Of its last event, once it has an outcome.", null=True),
                ),
                ("agent", models.TextField()),
                (
                    "phase",
                    models.TextField(
                        choices=[("waiting", "Waiting"), ("running", "Running"), ("unsure", "Unsure")],
                        help_text="Empty once nothing is awaited.",
                        null=True,
                    ),
                ),
                ("since", models.DateTimeField()),
            ],
            options={
                "db_table": "governed_calls",
            },
        ),
        migrations.CreateModel(
            name="GovernedSession",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("key", models.UUIDField(help_text="Its `SessionStarted.governed_run`.")),
                ("started_event_id", models.BigIntegerField()),
            ],
            options={
                "db_table": "governed_sessions",
            },
        ),
        migrations.CreateModel(
            name="SignOfLife",
            fields=[
                ("id", models.UUIDField(help_text="The call's.", primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
            ],
            options={
                "db_table": "governed_signs_of_life",
            },
        ),
        migrations.CreateModel(
            name="TriggerRun",
            fields=[
                ("event_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("address", models.TextField()),
                ("at", models.DateTimeField()),
                ("actor_name", models.TextField()),
                ("slot", models.DateTimeField(null=True)),
                ("session_id", models.UUIDField(db_index=True, null=True)),
                ("key", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("message", models.TextField(default="")),
            ],
            options={
                "db_table": "trigger_runs",
            },
        ),
        migrations.CreateModel(
            name="TriggerState",
            fields=[
                (
                    "address",
                    models.TextField(
                        help_text="The workflow's id and the trigger's name.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("cron", models.TextField(null=True)),
                ("timezone", models.TextField(default="UTC")),
                (
                    "settled_to",
                    models.DateTimeField(help_text="No slot up to this time is still to be run.", null=True),
                ),
                ("paused_by", models.TextField(null=True)),
            ],
            options={
                "db_table": "trigger_states",
            },
        ),
        migrations.CreateModel(
            name="DeniedCall",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("events_app.storedevent",),
        ),
        migrations.AddField(
            model_name="action",
            name="deviation_event_id",
            field=models.BigIntegerField(help_text="Its agent reported other arguments.", null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="audience",
            field=models.TextField(
                default="", help_text="Who sees it, besides auditors. Empty for everyone."
            ),
        ),
        migrations.AddField(
            model_name="session",
            name="erased_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="forked_from",
            field=models.UUIDField(help_text="The source, if it is a fork.", null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="lineage_id",
            field=models.UUIDField(help_text="In a fork's family, the first source of all.", null=True),
        ),
        migrations.AddIndex(
            model_name="action",
            index=models.Index(
                condition=models.Q(("deviation_event_id__isnull", False)),
                fields=["event_id"],
                name="actions_deviated",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["started_event_id", "audience"], name="sessions_with_audience"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["workflow_hash", "started_event_id"], name="sessions_by_version"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("lineage_id__isnull", False)),
                fields=["lineage_id"],
                name="sessions_by_lineage",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("erased_at", None), ("finished_at__isnull", False), ("parent_id", None)),
                fields=["finished_at"],
                name="sessions_retained",
            ),
        ),
        migrations.AddIndex(
            model_name="governedcall",
            index=models.Index(
                condition=models.Q(("phase__isnull", False)),
                fields=["session_id"],
                name="governed_calls_open",
            ),
        ),
        migrations.AddIndex(
            model_name="governedsession",
            index=models.Index(fields=["key", "started_event_id"], name="governed_sessions_by_key"),
        ),
        migrations.AddIndex(
            model_name="triggerrun",
            index=models.Index(fields=["address", "event_id"], name="trigger_runs_in_order"),
        ),
        migrations.AddIndex(
            model_name="triggerrun",
            index=models.Index(fields=["key", "event_id"], name="trigger_runs_by_key"),
        ),
        migrations.RunPython(caption_stored_sessions, migrations.RunPython.noop),
    ]
