from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from approvals_app import notifications
from approvals_app.brake import services as brake
from events_app import store
from events_app.common.actors import local_principal
from events_app.common.config.faults import FaultyFile
from sessions_app.models import Session
from sessions_app.triggers import services
from sessions_app.triggers.models import TriggerRun, TriggerState
from sessions_app.triggers.scheduler import run_schedules
from tests.approvals_app.receiver import Receiver
from tests.support.accounts import api, signed_in
from tests.support.pages import press, text_of
from tests.support.server import run_correx
from tests.support.services import wait_until
from tests.support.sessions import Hosted, operator, save_workflow
from tests.support.workers import Worker
from workflows_app import registry

STAGE = '[stages.done]\nkind = "set"'
INPUT = '[inputs.when]\ntype = "string"\ndefault = ""\n'
# No test runs on this day, so the clock that they pass is the only one that counts.
YEARLY = '[triggers.leap]\ncron = "0 3 29 2 *"\ninputs = { when = "{{ slot }}" }\n'
SLOTS = [datetime(year, 2, 29, 3, tzinfo=UTC) for year in range(2004, 2100, 4)]
SLOTS = [slot for slot in SLOTS if slot > datetime.now(UTC) + timedelta(days=1)]


def outcomes():
    return [(run.reason or "started", run.slot) for run in TriggerRun.objects.order_by("event_id")]


@pytest.fixture
def scheduled(home):
    save_workflow(home, STAGE, top=INPUT + YEARLY)
    run_schedules()


def test_a_slot_starts_one_session_with_the_trigger_as_its_starter(scheduled):
    assert outcomes() == []

    run_schedules(SLOTS[0])
    run_schedules(SLOTS[0] + timedelta(seconds=5))

    origin = Hosted(Session.objects.get().id).state.origin
    assert outcomes() == [("started", SLOTS[0])]
    assert (origin.starter.kind, origin.starter.id) == ("trigger", "job/leap")
    assert origin.inputs == {"when": f"{SLOTS[0].year}-02-29T03:00:00Z"}


@pytest.mark.parametrize(("overlap", "second"), [("skip", "overlap"), ("allow", "started")])
def test_a_slot_is_skipped_while_the_last_session_is_live(home, overlap, second):
    save_workflow(home, STAGE, top=f'{INPUT}{YEARLY}overlap = "{overlap}"')

    run_schedules(SLOTS[0])
    run_schedules(SLOTS[1])
    Hosted(Session.objects.first().id).run()
    run_schedules(SLOTS[2])

    assert outcomes() == list(zip(["started", second, "started"], SLOTS, strict=False))


def test_after_downtime_only_the_latest_slot_runs_and_the_rest_are_a_skip(scheduled):
    run_schedules(SLOTS[3] + timedelta(days=9))

    assert outcomes() == [("missed", SLOTS[0]), ("started", SLOTS[3])]
    assert "3 slots" in TriggerRun.objects.get(reason="missed").message


def test_a_pause_the_brake_and_a_faulty_file_each_skip_with_their_reason(home, scheduled):
    services.set_paused(operator(), "job", "leap", is_paused=True)
    run_schedules(SLOTS[0])
    services.set_paused(operator(), "job", "leap", is_paused=False)
    brake.pause(local_principal(), "An incident", "job")
    run_schedules(SLOTS[1])
    brake.unpause(local_principal(), "job")
    home.write("workflows/job.toml", 'id = "job"\nstart =')
    run_schedules(SLOTS[2])

    assert outcomes() == list(zip(["trigger_paused", "paused", "cannot_start"], SLOTS, strict=False))
    assert not Session.objects.exists()
    before = outcomes(), list(TriggerState.objects.values())
    assert run_correx(home, "rebuild").returncode == 0
    assert (outcomes(), list(TriggerState.objects.values())) == before


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")
def test_a_skip_is_told_to_those_of_its_team_who_ask_for_it(home, monkeypatch):
    save_workflow(home, STAGE, top=f'team = "finance"\n{INPUT}{YEARLY}')
    monkeypatch.setenv("HOOK_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(Receiver()) as receiver:
        hook = f'url = "http://{receiver.address}/{{}}", secret_env = "HOOK_SECRET"'
        asks = 'events = ["trigger.skipped"], groups = ["finance"]'
        home.write(
            "config.toml",
            f"""
            notifications.chat = {{ url = "json://{receiver.address}/chat", {asks} }}
            webhooks.asks = {{ {hook.format("asks")}, {asks} }}
            webhooks.other = {{ {hook.format("other")}, events = ["trigger.skipped"], groups = ["sales"] }}
            webhooks.usual = {{ {hook.format("usual")} }}
            """,
        )
        run_schedules(SLOTS[1])
        notifications.deliver_due()
        notifications.wait_for_senders(60)

    assert receiver.taken("/other") == []
    [said], [posted] = receiver.taken("/chat"), receiver.taken("/asks")
    assert (said["title"], said["message"].split("\n")[0]) == (
        "Trigger skipped: leap of job",
        "Reason: missed",
    )
    assert (posted["type"], posted["data"]["reason"], receiver.taken("/usual")) == (
        "trigger.skipped",
        "missed",
        [],
    )


def test_a_second_press_of_run_starts_nothing_more(scheduled):
    page = signed_in("operator", "operator").get("/ui/triggers")

    first, second = (press(page, "Run now").wsgi_request.path for _ in range(2))

    assert first == second == f"/ui/sessions/{Session.objects.get(starter_name='operator').id}"
    assert "Paused by operator" in text_of(press(page, "Pause"))


def test_a_trigger_has_its_workflows_team(home):
    save_workflow(home, STAGE, top=f'team = "finance"\n{INPUT}{YEARLY}')
    run_schedules(SLOTS[0])

    outsider = api("operator", "operator")
    assert Hosted(Session.objects.get().id).state.origin.teams == ("finance",)
    assert outsider.get("/triggers").json()["results"] == []
    assert [outsider.post(f"/triggers/job/leap/{action}", {}).status_code for action in ("run", "pause")] == [
        404,
        404,
    ]


def test_a_copy_of_the_file_does_not_bring_its_triggers(home, scheduled):
    copy = (home.config_dir / "workflows/job.toml").read_text().replace("triggers.leap", "triggers.other")
    home.write("workflows/job copy.toml", copy)

    run_schedules(SLOTS[0])

    assert [run.address for run in TriggerRun.objects.all()] == ["job/leap"]


def test_a_schedule_that_was_removed_runs_no_more_and_comes_back_as_a_new_one(home, scheduled):
    save_workflow(home, STAGE)
    run_schedules(SLOTS[0])
    save_workflow(home, STAGE, top=INPUT + YEARLY)
    run_schedules()

    assert outcomes() == []
    changes = store.read(types=["trigger.scheduled"])
    assert [event.payload.cron for event in changes] == ["0 3 29 2 *", None, "0 3 29 2 *"]


def test_three_workers_and_a_kill_start_each_slot_exactly_once(postgres_home):
    top = '[triggers.often]\ncron = "* * * * * *"\noverlap = "allow"'
    with ExitStack() as stack:
        workers = [Worker(postgres_home).launch() for _ in range(3)]
        for worker in workers:
            stack.callback(worker.kill)
        for worker in workers:
            worker.wait()
        save_workflow(postgres_home, STAGE, top=top)
        wait_until(lambda: Session.objects.count() >= 2)
        workers[0].kill()
        wait_until(lambda: Session.objects.count() >= 5)
        save_workflow(postgres_home, STAGE)
        wait_until(lambda: len(store.read(types=["trigger.scheduled"])) == 2)

    runs = list(TriggerRun.objects.order_by("event_id"))
    assert {run.session_id for run in runs} - {None} == set(Session.objects.values_list("id", flat=True))
    assert len({run.slot for run in runs}) == len(runs)
    # A machine that stalls may miss a slot, but never without a skip that says so.
    for before, run in pairwise(runs):
        assert run.slot - before.slot == timedelta(seconds=1) or before.reason == "missed"


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('cron = "0 3 * *"', "not a cron schedule"),
        ('cron = "0 3 * * *"\ntimezone = "europe/berlin"', "Europe/Berlin'"),
        ('cron = "0 3 * * *"\nwhen = "true"', "does not apply to a schedule"),
        ('cron = "0 3 * * *"\ninputs = { wen = "" }', "did you mean 'when'"),
        ('cron = "0 3 * * *"\ninputs = { when = 3 }', "does not fit"),
        ('cron = "0 3 * * *"\ninputs = { when = "{{ body.x }}" }', "unknown name 'body'"),
        ('secret_env = "S"', "No webhook goes unverified"),
        ('verify = "none"\nsecret_env = "S"', "github"),
        ('verify = "github"', "needs `secret_env`"),
        ('verify = "github"\nsecret_env = "S"\nkey = "body.id"', "same for every delivery"),
        ('verify = "github"\nsecret_env = "S"\nkey = "{{ headers[\'X-Id\'] }}"', "'x-id'"),
    ],
)
def test_a_trigger_that_could_not_work_is_a_fault(home, table, said):
    save_workflow(home, STAGE, top=f"{INPUT}[triggers.t]\n{table}")

    with pytest.raises(FaultyFile, match=said):
        registry.get("job")


def test_validate_prints_the_next_three_times(home):
    save_workflow(home, STAGE, top=f'{INPUT}{YEARLY}timezone = "Europe/Berlin"')

    printed = run_correx(home, "validate").stdout

    assert printed.count("-02-29 03:00 CET") == 3
