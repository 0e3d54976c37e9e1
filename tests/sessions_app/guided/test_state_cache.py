"""A session's state in memory: it is cheap to use, and never parts from the log."""

import random
from pathlib import Path

from django.db import connection
from django.test.utils import CaptureQueriesContext

from events_app import store
from sessions_app.guided import state_as_json
from sessions_app.guided.tools import TOOLS
from tests.sessions_app.guided.conftest import id_of, save_job, saved
from tests.support import accounts
from tests.support.guided import in_process
from tests.support.homes import tampering


def test_a_tampered_session_is_refused_even_by_a_process_that_has_it_in_memory(any_home):
    save_job(any_home)
    agent = in_process(accounts.principal("operator", "operator"))
    job, other = agent.start("job", user_request="Be careful"), agent.start("job")
    job.go("plan")

    with tampering() as cursor:
        cursor.execute("UPDATE events SET payload = REPLACE(payload, 'Be careful', 'Be reckless')")
    before = store.last_id()

    assert "fails its check at sequence 2" in job.refused("next_activity", activity_id="build")
    assert "fails its check" in job.refused("get_workflow_status")
    assert store.last_id() == before
    other.go("plan")


def test_a_session_is_refused_at_once_when_the_triggers_were_lifted_earlier(any_home):
    save_job(any_home)
    job = in_process(accounts.principal("operator", "operator")).start("job", user_request="Be careful")

    with tampering() as cursor:
        job.go("plan")
        cursor.execute("UPDATE events SET payload = REPLACE(payload, 'Be careful', 'Be reckless')")

        assert "fails its check" in job.refused("next_activity", activity_id="build")


def test_a_session_in_memory_is_not_read_again(any_home):
    save_job(any_home)
    job = in_process(accounts.principal("operator", "operator")).start("job")
    job.go("plan")

    with CaptureQueriesContext(connection) as captured:
        assert job.go("build").json["activity_id"] == "build"

    reads = [query["sql"] for query in captured if "ORDER BY sequence" in query["sql"]]
    assert reads
    assert not [read for read in reads if "sequence >= 0 " in read]


def test_the_copy_in_the_planning_folder_is_never_read(job):
    path = Path(job.view("identity")["planningFolderPath"], "session.json")
    path.write_text("{}")
    job.go("build")
    assert saved(job)["currentActivity"] == "build"
    assert sorted(file.name for file in path.parent.iterdir()) == [".session-token", "session.json"]


def test_a_step_costs_the_same_few_queries_however_long_the_session_is(job):
    def queries():
        job.go("plan")
        with CaptureQueriesContext(connection) as captured:
            job.go("build")
            job.get_activity(context_tokens=1000)
        return len(captured)

    early = queries()
    for _ in range(20):
        queries()
    assert queries() == early <= 24


def test_no_sequence_of_calls_breaks_the_server_or_parts_its_memory_from_the_log(job):
    chance = random.Random(7)
    odd = [
        None,
        True,
        0,
        -1,
        10**30,
        1.5,
        float("nan"),
        "",
        " ",
        "\0",
        "é" * 600,
        "artifact:x",
        [],
        [{}],
        {"": []},
    ]
    apt = {
        "activity_id": ["plan", "build", "complete", "__terminal__"],
        "checkpoint_id": ["confirm", "confirm#2"],
        "context_tokens": [1000],
        "option_id": ["yes", "no"],
        "resource_id": ["guide", "guide#"],
        "step_id": ["draft"],
        "workflow_id": ["job", "meta"],
        "activity": ["plan"],
        "usage": [{"input_tokens": 10**400}],
    }
    for _ in range(400):
        name = chance.choice(list(TOOLS))
        fields = [field for field in TOOLS[name].shape.model_fields if field != "session_index"]
        arguments = {field: chance.choice(apt[field]) for field in fields if field in apt}
        arguments |= {field: chance.choice(odd) for field in fields if chance.random() < 0.15}
        said = (job.on(None) if name == "start_session" else job).attempt(name, **arguments)
        assert "server's log" not in said.text, (name, arguments)

    replayed = state_as_json(id_of(job))
    assert replayed.items() >= job.view("identity").items()
    assert len(replayed["history"]) == job.view("history")["count"] > 50
