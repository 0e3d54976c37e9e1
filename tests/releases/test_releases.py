"""What each release stored still opens, verifies and goes on."""

import json
import shutil
from pathlib import Path

import pytest

from approvals_app import gate
from events_app import installation, store
from events_app.models import StoredEvent
from events_app.payloads import PAYLOAD_TYPES
from sessions_app.hosted.context.rebuild import request_of
from sessions_app.models import Session
from tests.releases.specimen import install_key
from tests.support import accounts
from tests.support.guided import in_process
from tests.support.homes import Home
from tests.support.model import say
from tests.support.server import run_correx
from tests.support.sessions import Hosted

HERE = Path(__file__).parent
SAMPLES = json.loads((HERE / "event-samples.json").read_text())


@pytest.fixture(params=sorted(path.parent.name for path in HERE.glob("*/correx.sqlite3")))
def release(request):
    return HERE / request.param


@pytest.fixture
def upgraded(release, tmp_path, django_db_blocker):
    """That release's database and key, with none of its config or workflow files."""
    home = Home(tmp_path / "home")
    install_key(home)
    shutil.copyfile(release / "correx.sqlite3", home.data_dir / "correx.sqlite3")
    with django_db_blocker.unblock(), home.in_use():
        installation.prepare(say=lambda line: None)
        yield home


def stored(type):
    ids = StoredEvent.objects.filter(type=type).values_list("id", flat=True)
    assert ids
    return [store.load_event(event_id) for event_id in ids]


def assert_verifies(home, *arguments):
    verified = run_correx(home, "verify", *arguments)
    assert verified.returncode == 0, verified.stdout + verified.stderr


def holds(loaded, sample):
    """Whether all of `sample` is in `loaded`, which may have gained fields."""
    if isinstance(sample, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in sample.items())
    if isinstance(sample, list):
        return len(loaded) == len(sample) and all(map(holds, loaded, sample))
    return loaded == sample


def test_every_event_type_has_a_sample():
    assert set(SAMPLES) == set(PAYLOAD_TYPES)


@pytest.mark.parametrize("type", SAMPLES)
def test_a_sample_loads_whole(type):
    assert holds(PAYLOAD_TYPES[type].model_validate(SAMPLES[type]).model_dump(mode="json"), SAMPLES[type])


def test_the_export_verifies_with_nothing_but_its_attestation(release, tmp_path):
    assert_verifies(Home(tmp_path), release / "export.jsonl", "--attestation", release / "attestation.json")
    assert list(tmp_path.iterdir()) == []


def test_the_database_verifies_and_exports_what_it_did(release, upgraded):
    assert_verifies(upgraded, "--attestation", release / "attestation.json")
    before, now = (release / "export.jsonl").read_text(), run_correx(upgraded, "export").stdout
    assert now.splitlines()[1:] == before.splitlines()[1:]


def test_past_model_requests_and_approval_digests_are_reproduced(upgraded):
    for event in stored("inference.started"):
        assert request_of(event.id).messages
    [terms] = [event.payload.terms for event in stored("approval.requested") if event.payload.terms.call]
    assert gate.digest_of(terms.call) == terms.digest


def test_the_waiting_sessions_finish(release, upgraded, model):
    upgraded.write("config.toml", model.config())
    model.script(say("Announced after the upgrade."))
    statuses = Session.objects.filter(kind="hosted").values_list("status", flat=True)
    assert sorted(statuses) == ["completed", "failed", "waiting", "waiting"]
    parent = Hosted(Session.objects.get(workflow_id="notes").id)
    [child] = parent.children

    child.decide().run()

    assert (parent.row.status, child.row.status) == ("completed", "completed")
    assert child.state.outputs["announce"]["text"] == "Announced after the upgrade."
    assert "Nothing needed writing." in json.dumps(model.requests[0]["messages"])
    assert_verifies(upgraded, "--attestation", release / "attestation.json")


def test_the_guided_session_finishes(release, upgraded):
    agent = in_process(accounts.principal("operator", "operator", can_approve=False))
    job = agent.on(stored("guided.opened")[0].payload.index)

    job.respond_checkpoint(option_id="no")
    job.resume_checkpoint()
    job.go("complete")

    assert Session.objects.get(kind="guided").status == "completed"
    assert_verifies(upgraded, "--attestation", release / "attestation.json")
