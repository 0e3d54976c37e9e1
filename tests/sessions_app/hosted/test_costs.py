"""What the benchmarks won, held by counting queries and commits."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from events_app.store import TamperedLog, listeners, sql
from sessions_app.hosted.advance import advance
from tests.support.homes import tampering
from tests.support.model import call, say
from tests.support.sessions import save_workflow, start

AGENT = '[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = ["list_dir", "ask_human"]'


@pytest.fixture
def commits(home):
    seen = []
    stop = listeners.subscribe(lambda events: seen.append([event.type for event in events]))
    yield seen
    stop()


def statements(session):
    with CaptureQueriesContext(connection) as captured:
        advance(session.id)
    return [query["sql"] for query in captured if not query["sql"].startswith(("BEGIN", "COMMIT"))]


def counting_to(home, stages):
    chain = [f'[stages.s{index}]\nkind = "set"\nnext = "s{index + 1}"\n' for index in range(1, stages)]
    save_workflow(home, "".join(chain) + f'[stages.s{stages}]\nkind = "set"')
    start().run()
    return start()


def test_a_set_stage_costs_one_commit_and_three_statements(home, commits):
    short, long = statements(counting_to(home, 2)), counting_to(home, 12)
    commits.clear()

    assert len(statements(long)) - len(short) == 3 * 10
    assert commits[:-1] == [["stage.started", "stage.completed"]] * 11


def test_on_postgresql_a_set_stage_costs_two_round_trips(postgres_home, tmp_path):
    def round_trips(session):
        connection.ensure_connection()
        with (tmp_path / "trace").open("w") as trace:
            connection.connection.pgconn.trace(trace.fileno())
            advance(session.id)
            connection.connection.pgconn.untrace()
        return (tmp_path / "trace").read_text().count("ReadyForQuery")

    short = round_trips(counting_to(postgres_home, 2))

    assert round_trips(counting_to(postgres_home, 12)) - short == 2 * 10


def test_a_result_shares_its_commit_with_the_next_intent(home, model, commits):
    home.write("config.toml", model.config())
    save_workflow(home, AGENT)
    model.script(*[call("list_dir", path=".")] * 3, say("Done."))

    start().run()

    assert commits[-3:-1] == [
        ["inference.completed", "tool.assessed", "tool.started"],
        ["tool.completed", "inference.started"],
    ]


def test_waking_a_long_session_reads_only_what_is_new(home, model):
    home.write("config.toml", model.config())
    save_workflow(home, AGENT)
    model.script(*[call("list_dir", path=".")] * 45, call("ask_human", question="Enough?"), say("Done."))
    session = start().run()
    seen = len(session.events())
    session.decide(comment="Yes")

    reads = [statement for statement in statements(session) if "ORDER BY sequence" in statement]

    assert f"sequence >= {seen} " in reads[0]
    assert session.state.status == "completed"


def test_a_long_session_in_memory_is_refused_once_its_log_is_changed(any_home, model):
    any_home.write("config.toml", model.config())
    save_workflow(any_home, AGENT)
    model.script(*[call("list_dir", path=".")] * 45, call("ask_human", question="Enough?"), say("Done."))
    session = start().run().decide(comment="Yes")
    with tampering() as cursor:
        cursor.execute("UPDATE events SET actor_name = 'another' WHERE type = 'session.started'")

    with pytest.raises(TamperedLog):
        advance(session.id)


def test_a_vote_reads_no_other_requests_votes(home):
    save_workflow(home, '[stages.ask]\nkind = "approval"\nmessage = "Go?"')
    session = start().run()

    with CaptureQueriesContext(connection) as captured:
        session.decide()

    reads = [query["sql"] for query in captured if 'FROM "votes"' in query["sql"]]
    steps = [row[-1] for read in reads for row in sql.fetch(f"EXPLAIN QUERY PLAN {read}")]
    assert {step.rpartition(" ")[2] for step in steps if " votes " in step} == {"(approval_id=?)"}
