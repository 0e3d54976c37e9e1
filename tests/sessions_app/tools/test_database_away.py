import psycopg
import pytest
from django.db import OperationalError, connection

from sessions_app.tools import executor
from sessions_app.tools.base import ToolContext
from tests.support.sessions import save_workflow, start


def test_losing_the_database_while_a_call_is_inspected_is_not_the_calls_failure(postgres_home):
    save_workflow(postgres_home, '[stages.only]\nkind = "set"')
    session = start()
    context = ToolContext(session.id, "only", session.state.origin.workspace)
    arguments = {"path": "note.txt", "content": "Hello"}
    with psycopg.connect(postgres_home.database_url) as other:
        other.execute("SELECT pg_terminate_backend(%s, 10000)", [connection.connection.info.backend_pid])

    with pytest.raises(OperationalError):
        executor.inspect("write_file", arguments, context)
    connection.close()

    assert executor.inspect("write_file", arguments, context).intent.writes == ("note.txt",)
