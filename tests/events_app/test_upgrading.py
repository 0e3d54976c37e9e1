"""Two releases never work on one database."""

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from events_app import installation
from events_app.upgrading import OtherRelease
from tests.support.server import Server


def test_the_schema_is_not_changed_under_a_running_server(any_home):
    with Server(any_home):
        MigrationRecorder(connection).migration_qs.filter(app="sessions_app", name__gt="0002").delete()

        with pytest.raises(OtherRelease, match="Stop every server and worker"):
            installation.prepare(say=pytest.fail)


def test_a_database_of_a_newer_release_is_refused(home):
    MigrationRecorder(connection).record_applied("approvals_app", "9999_later")

    with pytest.raises(OtherRelease, match="A newer release"):
        installation.prepare(say=pytest.fail)
