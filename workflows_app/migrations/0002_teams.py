from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workflows_app", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="workflowversion",
            name="audience",
            field=models.TextField(default="", help_text="The team that this version names."),
        ),
    ]
