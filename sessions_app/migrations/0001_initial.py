from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='GuidedSession',
            fields=[
                ('id', models.UUIDField(primary_key=True, serialize=False)),
                ('index', models.CharField(max_length=6, unique=True)),
                ('slug', models.TextField(help_text='Only for the session that had it first.', null=True, unique=True)),
            ],
            options={
                'db_table': 'guided_sessions',
            },
        ),
        migrations.CreateModel(
            name='Action',
            fields=[
                ('event_id', models.BigIntegerField(help_text='Its `tool.started` event.', primary_key=True, serialize=False)),
                ('session_id', models.UUIDField()),
                ('call_id', models.TextField()),
                ('workflow_id', models.TextField()),
                ('starter_name', models.TextField()),
                ('tool', models.TextField()),
                ('tier', models.TextField()),
                ('risk_level', models.TextField()),
                ('allowed_by', models.TextField()),
                ('authority', models.TextField(help_text='The rule, or the id of the grant or the request.')),
                ('outcome', models.TextField(choices=[('running', 'Running'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('unknown', 'Unknown')])),
                ('outcome_event_id', models.BigIntegerField(null=True)),
            ],
            options={
                'db_table': 'actions',
                'indexes': [models.Index(fields=['session_id', 'event_id'], name='actions_by_session_id'), models.Index(fields=['tool', 'event_id'], name='actions_by_tool'), models.Index(fields=['workflow_id', 'event_id'], name='actions_by_workflow_id'), models.Index(condition=models.Q(('risk_level', 'low'), _negated=True), fields=['risk_level', 'event_id'], name='actions_by_risk_level'), models.Index(condition=models.Q(('allowed_by', 'default'), _negated=True), fields=['allowed_by', 'event_id'], name='actions_by_allowed_by'), models.Index(condition=models.Q(('outcome', 'succeeded'), _negated=True), fields=['outcome', 'event_id'], name='actions_by_outcome')],
            },
        ),
        migrations.CreateModel(
            name='Session',
            fields=[
                ('id', models.UUIDField(primary_key=True, serialize=False)),
                ('started_event_id', models.BigIntegerField(unique=True)),
                ('kind', models.TextField()),
                ('workflow_id', models.TextField()),
                ('workflow_hash', models.TextField()),
                ('workspace_path', models.TextField()),
                ('starter_kind', models.TextField()),
                ('starter_id', models.TextField()),
                ('starter_name', models.TextField()),
                ('parent_id', models.UUIDField(null=True)),
                ('root_id', models.UUIDField(db_index=True)),
                ('status', models.TextField(choices=[('queued', 'Queued'), ('running', 'Running'), ('waiting', 'Waiting'), ('completed', 'Completed'), ('failed', 'Failed'), ('cancelled', 'Cancelled')])),
                ('stage', models.TextField(null=True)),
                ('waiting_for', models.TextField(null=True)),
                ('wake_at', models.DateTimeField(help_text='From when a hosted session has work to do.', null=True)),
                ('started_at', models.DateTimeField()),
                ('finished_at', models.DateTimeField(null=True)),
                ('turns', models.IntegerField()),
                ('input_tokens', models.BigIntegerField()),
                ('output_tokens', models.BigIntegerField()),
                ('cost_nanodollars', models.BigIntegerField()),
                ('estimated_calls', models.IntegerField(help_text='Model calls whose usage the provider did not report.')),
                ('unpriced_calls', models.IntegerField(help_text='Model calls with no known price.')),
                ('failure_reason', models.TextField(null=True)),
                ('failure_message', models.TextField(null=True)),
                ('failure_attribution', models.TextField(null=True)),
            ],
            options={
                'db_table': 'sessions',
                'indexes': [models.Index(fields=['status', 'started_event_id'], name='sessions_by_status'), models.Index(fields=['workflow_id', 'started_event_id'], name='sessions_by_workflow'), models.Index(condition=models.Q(('wake_at__isnull', False)), fields=['wake_at'], name='sessions_with_work')],
            },
        ),
    ]
