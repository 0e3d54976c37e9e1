from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("approvals_app", "0005_erasure")]

    operations = [migrations.RunSQL("UPDATE approvals SET risk_level = 'unrated' WHERE tool IS NULL")]
