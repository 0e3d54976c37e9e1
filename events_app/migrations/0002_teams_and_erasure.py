from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("events_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Cleanup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "step",
                    models.TextField(
                        choices=[("remove", "Remove"), ("vacuum", "Vacuum"), ("checkpoint", "Checkpoint")]
                    ),
                ),
                (
                    "path",
                    models.TextField(default="", help_text="The folder to remove, within the data folder."),
                ),
                ("due_at", models.DateTimeField(help_text="From when a server takes it up.")),
            ],
            options={
                "db_table": "cleanups",
            },
        ),
        migrations.CreateModel(
            name="JointAudience",
            fields=[
                ("audience", models.TextField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "joint_audiences",
            },
        ),
        migrations.CreateModel(
            name="PrivateStream",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("audience", models.TextField()),
            ],
            options={
                "db_table": "private_streams",
            },
        ),
    ]
