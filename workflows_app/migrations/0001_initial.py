from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='WorkflowVersion',
            fields=[
                ('hash', models.CharField(max_length=64, primary_key=True, serialize=False)),
                ('workflow_id', models.TextField(db_index=True)),
                ('file', models.TextField()),
                ('event_id', models.BigIntegerField(unique=True)),
                ('pinned_at', models.DateTimeField()),
            ],
            options={
                'db_table': 'workflow_versions',
            },
        ),
    ]
