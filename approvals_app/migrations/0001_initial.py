import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='DeliveryCursor',
            fields=[
                ('target', models.TextField(primary_key=True, serialize=False)),
                ('event_id', models.BigIntegerField()),
            ],
            options={
                'db_table': 'delivery_cursors',
            },
        ),
        migrations.CreateModel(
            name='PolicyVersion',
            fields=[
                ('event_id', models.BigIntegerField(primary_key=True, serialize=False)),
                ('hash', models.TextField(db_index=True)),
                ('at', models.DateTimeField()),
                ('is_faulty', models.BooleanField()),
            ],
            options={
                'db_table': 'policy_versions',
            },
        ),
        migrations.CreateModel(
            name='Approval',
            fields=[
                ('id', models.UUIDField(primary_key=True, serialize=False)),
                ('requested_event_id', models.BigIntegerField(unique=True)),
                ('terms_event_id', models.BigIntegerField(help_text='The request or, after an edit, the last edit.')),
                ('stream_id', models.UUIDField(help_text="Where its events are: its session's stream, or one of its own.")),
                ('sequence', models.IntegerField(help_text='Of the request, in that stream.')),
                ('session_id', models.UUIDField(null=True)),
                ('root_id', models.UUIDField(db_index=True, null=True)),
                ('kind', models.TextField(choices=[('tool', 'Tool'), ('stage', 'Stage'), ('question', 'Question'), ('unknown_outcome', 'Unknown Outcome'), ('checkpoint', 'Checkpoint'), ('outside', 'Outside')])),
                ('status', models.TextField(choices=[('pending', 'Pending'), ('approved', 'Approved'), ('rejected', 'Rejected'), ('expired', 'Expired'), ('withdrawn', 'Withdrawn')])),
                ('workflow_id', models.TextField()),
                ('stage', models.TextField()),
                ('starter_kind', models.TextField()),
                ('starter_id', models.TextField()),
                ('starter_name', models.TextField()),
                ('call_id', models.TextField(null=True)),
                ('tool', models.TextField(null=True)),
                ('tier', models.TextField(null=True)),
                ('risk_level', models.TextField()),
                ('rule', models.TextField(null=True)),
                ('summary', models.TextField(help_text='The start of the message.')),
                ('digest', models.TextField()),
                ('required', models.IntegerField()),
                ('approved_votes', models.IntegerField(help_text='People who agree, on the current digest.')),
                ('edits', models.IntegerField()),
                ('replaces_id', models.UUIDField(null=True)),
                ('replaced_by_id', models.UUIDField(null=True)),
                ('requested_at', models.DateTimeField(db_index=True)),
                ('expires_at', models.DateTimeField()),
                ('resolved_at', models.DateTimeField(null=True)),
                ('resolved_event_id', models.BigIntegerField(null=True)),
                ('outcome', models.TextField(choices=[('waiting', 'Waiting'), ('running', 'Running'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('unknown', 'Unknown'), ('stale', 'Stale'), ('not_run', 'Not Run')], null=True)),
                ('outcome_detail', models.TextField()),
                ('outcome_event_id', models.BigIntegerField(null=True)),
            ],
            options={
                'db_table': 'approvals',
                'indexes': [models.Index(fields=['status', 'requested_event_id'], name='approvals_by_status'), models.Index(fields=['kind', 'requested_event_id'], name='approvals_by_kind'), models.Index(fields=['session_id', 'requested_event_id'], name='approvals_by_session_id'), models.Index(fields=['workflow_id', 'requested_event_id'], name='approvals_by_workflow_id'), models.Index(fields=['tool', 'requested_event_id'], name='approvals_by_tool'), models.Index(fields=['risk_level', 'requested_event_id'], name='approvals_by_risk_level'), models.Index(fields=['starter_name', 'requested_event_id'], name='approvals_by_starter_name'), models.Index(fields=['outcome', 'requested_event_id'], name='approvals_by_outcome'), models.Index(fields=['stream_id', 'call_id'], name='approvals_by_call'), models.Index(fields=['status', 'expires_at'], name='approvals_by_deadline')],
            },
        ),
        migrations.CreateModel(
            name='Delivery',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('target', models.TextField(help_text='Its table in the config. The address is never stored.')),
                ('topic', models.TextField()),
                ('event_id', models.BigIntegerField()),
                ('approval_id', models.UUIDField(db_index=True, null=True)),
                ('status', models.TextField(choices=[('queued', 'Queued'), ('retrying', 'Retrying'), ('delivered', 'Delivered'), ('given_up', 'Given Up'), ('not_needed', 'Not Needed')], default='queued')),
                ('attempts', models.IntegerField(default=0)),
                ('due_at', models.DateTimeField(help_text='The next attempt, if there is to be one.', null=True)),
                ('attempted_at', models.DateTimeField(null=True)),
                ('error', models.TextField(default='')),
            ],
            options={
                'verbose_name_plural': 'deliveries',
                'db_table': 'deliveries',
                'indexes': [models.Index(fields=['target', 'due_at'], name='deliveries_due'), models.Index(fields=['status', 'id'], name='deliveries_by_status')],
                'constraints': [models.UniqueConstraint(fields=('target', 'event_id', 'topic'), name='one_delivery')],
            },
        ),
        migrations.CreateModel(
            name='Grant',
            fields=[
                ('id', models.UUIDField(primary_key=True, serialize=False)),
                ('created_event_id', models.BigIntegerField(unique=True)),
                ('scope', models.TextField()),
                ('session_id', models.UUIDField()),
                ('workflow_id', models.TextField()),
                ('tool', models.TextField()),
                ('summary', models.TextField()),
                ('call_key', models.TextField()),
                ('granter_kind', models.TextField()),
                ('granter_id', models.TextField()),
                ('granter_name', models.TextField()),
                ('created_at', models.DateTimeField(db_index=True)),
                ('expires_at', models.DateTimeField(db_index=True)),
                ('revoked_at', models.DateTimeField(null=True)),
                ('revoked_event_id', models.BigIntegerField(null=True)),
                ('revoker_name', models.TextField(null=True)),
                ('approval', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='grants', to='approvals_app.approval')),
            ],
            options={
                'db_table': 'grants',
            },
        ),
        migrations.CreateModel(
            name='GrantUse',
            fields=[
                ('event_id', models.BigIntegerField(help_text='Its `tool.started` event.', primary_key=True, serialize=False)),
                ('session_id', models.UUIDField()),
                ('call_id', models.TextField()),
                ('at', models.DateTimeField()),
                ('grant', models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='uses', to='approvals_app.grant')),
            ],
            options={
                'db_table': 'grant_uses',
            },
        ),
        migrations.CreateModel(
            name='Vote',
            fields=[
                ('event_id', models.BigIntegerField(primary_key=True, serialize=False)),
                ('at', models.DateTimeField(db_index=True)),
                ('actor_kind', models.TextField()),
                ('actor_id', models.TextField()),
                ('actor_name', models.TextField()),
                ('roles', models.TextField(help_text='Those held then, separated by commas.')),
                ('via', models.TextField()),
                ('decision', models.TextField()),
                ('option', models.TextField(null=True)),
                ('comment', models.TextField()),
                ('digest', models.TextField()),
                ('voided', models.BooleanField(help_text="An edit, or the same person's later vote, took its place.")),
                ('approval', models.ForeignKey(db_constraint=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='votes', to='approvals_app.approval')),
            ],
            options={
                'db_table': 'votes',
            },
        ),
        migrations.AddIndex(
            model_name='grant',
            index=models.Index(fields=['call_key', 'expires_at'], name='grants_by_call'),
        ),
        migrations.AddIndex(
            model_name='grant',
            index=models.Index(fields=['workflow_id', 'created_event_id'], name='grants_by_workflow_id'),
        ),
        migrations.AddIndex(
            model_name='grant',
            index=models.Index(fields=['tool', 'created_event_id'], name='grants_by_tool'),
        ),
        migrations.AddIndex(
            model_name='grant',
            index=models.Index(fields=['granter_name', 'created_event_id'], name='grants_by_granter_name'),
        ),
        migrations.AddIndex(
            model_name='grantuse',
            index=models.Index(fields=['grant', 'event_id'], name='uses_by_grant'),
        ),
        migrations.AddIndex(
            model_name='vote',
            index=models.Index(fields=['actor_name', 'event_id'], name='votes_by_actor'),
        ),
        migrations.AddIndex(
            model_name='vote',
            index=models.Index(fields=['decision', 'event_id'], name='votes_by_decision'),
        ),
    ]
