import psycopg
import pytest
from django.db import OperationalError, connection

from events_app.payloads.tools import ToolCompleted
from sessions_app import pauses
from sessions_app.tools import executor
from sessions_app.tools.base import ToolContext
from tests.support.server import Server
from tests.support.sessions import save_workflow, start

READS_THE_LOG = '[[rules]]\npath = ".env"\nafter = { tool = "http_fetch" }\naction = "deny"'


def context_under_a_rule_that_reads_the_log(home):
    home.write("policy.toml", READS_THE_LOG)
    save_workflow(home, '[stages.only]\nkind = "set"')
    session = start()
    return ToolContext(session.id, "only", session.state.origin.workspace)


def end_connections(home):
    with psycopg.connect(home.database_url) as other:
        other.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )


def run(call, context):
    return pauses.finish(executor.executing("call-1", call, context))[-1]


def test_losing_the_database_while_a_call_is_inspected_is_not_the_calls_failure(postgres_home):
    context = context_under_a_rule_that_reads_the_log(postgres_home)
    arguments = {"path": "note.txt", "content": "Hello"}
    end_connections(postgres_home)

    with pytest.raises(OperationalError):
        executor.inspect("write_file", arguments, context)
    connection.close()

    assert executor.inspect("write_file", arguments, context).intent.writes == ("note.txt",)


def test_losing_it_while_a_call_runs_leaves_the_outcome_open(postgres_home):
    context = context_under_a_rule_that_reads_the_log(postgres_home)
    call = executor.inspect("search", {"pattern": "anything"}, context)
    end_connections(postgres_home)

    with pytest.raises(OperationalError):
        run(call, context)
    connection.close()

    assert isinstance(run(call, context), ToolCompleted)


def test_commands_keep_no_connection_and_so_outlive_a_restart(postgres_home):
    postgres_home.write("policy.toml", f'{READS_THE_LOG}\n[[rules]]\ntool = "shell"\naction = "allow"')
    save_workflow(postgres_home, '[stages.only]\nkind = "tool"\ntool = "shell"\nargs.command = "true"')

    with Server(postgres_home):
        start().wait_for("completed")
        connection.close()
        end_connections(postgres_home)

        start().wait_for("completed")
