import tomllib
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from events_app import encoding
from sessions_app.captions import columns_of

BATCH = 500


def caption_stored_sessions(apps: Any, schema_editor: Any) -> None:
    sessions = apps.get_model("sessions_app", "Session").objects
    events = apps.get_model("events_app", "StoredEvent").objects
    artifacts = apps.get_model("events_app", "Artifact").objects
    Caption = apps.get_model("sessions_app", "Caption")

    def data_of(**lookup: Any) -> dict[str, Any]:
        salt, text = events.filter(**lookup).values_list("salt", "payload").get()
        if not salt:
            # It was erased.
            return {}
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
            started = data_of(session_id=key, sequence=1)
            shown = started.get("inputs", {})
            if kind == "governed" and started:
                shown = {"folder": started["workspace"]["path"], "run": shown.get("session", "")}
            columns = columns_of(titles.get(pinned, ""), shown)
        rows.append(Caption(session_id=key, **columns))
        if len(rows) == BATCH:
            Caption.objects.bulk_create(rows)
            rows = []
    Caption.objects.bulk_create(rows)


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0007_auditing"), ("workflows_app", "0001_initial"), ("events_app", "0003_erasure")]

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
                ("words", models.TextField(help_text="The title and the inputs' values, folded for searching.")),
            ],
            options={"db_table": "session_captions"},
        ),
        migrations.RunPython(caption_stored_sessions, migrations.RunPython.noop),
    ]
