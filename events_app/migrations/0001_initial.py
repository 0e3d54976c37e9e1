from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Artifact',
            fields=[
                ('sha256', models.CharField(max_length=64, primary_key=True, serialize=False)),
                ('size', models.IntegerField()),
                ('event_id', models.BigIntegerField(db_index=True, help_text='The first event that refers to it.')),
                ('content', models.BinaryField()),
            ],
            options={
                'db_table': 'artifacts',
            },
        ),
        migrations.CreateModel(
            name='KeyFingerprint',
            fields=[
                ('id', models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ('fingerprint', models.CharField(max_length=64)),
            ],
            options={
                'db_table': 'key_fingerprint',
            },
        ),
        migrations.CreateModel(
            name='StoredEvent',
            fields=[
                ('id', models.BigAutoField(primary_key=True, serialize=False)),
                ('session_id', models.UUIDField()),
                ('sequence', models.IntegerField()),
                ('type', models.TextField()),
                ('at', models.DateTimeField()),
                ('actor_kind', models.TextField()),
                ('actor_id', models.TextField()),
                ('actor_name', models.TextField()),
                ('causation_id', models.BigIntegerField(null=True)),
                ('correlation_id', models.UUIDField()),
                ('payload', models.TextField()),
                ('salt', models.BinaryField()),
                ('hash', models.BinaryField()),
                ('seal', models.BinaryField()),
                ('key_id', models.TextField()),
            ],
            options={
                'verbose_name': 'event',
                'db_table': 'events',
                'indexes': [models.Index(fields=['type', 'id'], name='events_by_type'), models.Index(condition=models.Q(('actor_kind', 'system'), _negated=True), fields=['actor_name', 'id'], name='events_by_actor')],
                'constraints': [models.UniqueConstraint(fields=('session_id', 'sequence'), name='events_fence')],
            },
        ),
    ]
