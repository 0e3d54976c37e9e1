import os
import time

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from events_app import store
from events_app.common.config.faults import FaultyFile
from tests.support import accounts
from tests.support.homes import tampering
from workflows_app import registry, versions
from workflows_app.entries import UnknownWorkflow, workflows_folder
from workflows_app.models import WorkflowVersion


def text(workflow_id="job", title="Café"):
    return f'id = "{workflow_id}"\ntitle = "{title}"\nstart = "only"\n\n[stages.only]\nkind = "set"\n'


def test_an_installation_with_no_folder_has_no_workflows(home):
    assert registry.entries() == []
    with pytest.raises(UnknownWorkflow, match="folder has none"):
        registry.get("job")


def test_a_faulty_file_disables_only_itself(home):
    home.write("workflows/job.toml", text())
    home.write("workflows/broken.toml", "id = ")
    home.write("workflows/other-name.toml", text("typo").replace("kind", "knid"))
    home.write("workflows/.#job.toml", "an editor's lock")
    (workflows_folder() / "dangling.toml").symlink_to("nowhere")

    assert {entry.id: bool(entry.faults) for entry in registry.entries()} == {
        "broken": True,
        "dangling": True,
        "job": False,
        "typo": True,
    }
    assert registry.get("job").workflow.title == "Café"
    with pytest.raises(FaultyFile, match=r"other-name\.toml: stages\.only\.kind"):
        registry.get("typo")
    with pytest.raises(UnknownWorkflow, match="did you mean 'job'"):
        registry.get("jobs")


def test_a_copy_does_not_disable_its_original_but_two_rivals_disable_each_other(home):
    for name in ("job", "job - Copy"):
        home.write(f"workflows/{name}.toml", text(title=name))
    for name in ("a", "b"):
        home.write(f"workflows/{name}.toml", text("shared"))

    assert registry.get("job").workflow.title == "job"
    with pytest.raises(FaultyFile, match=r"also the id of b\.toml"):
        registry.get("shared")


def test_a_broken_file_keeps_only_the_id_that_it_is_named_after(home):
    home.write("workflows/good.toml", text())
    broken = home.write("workflows/draft.toml", text().replace("kind", "knid"))
    assert registry.get("job").file.endswith("good.toml")

    broken.rename(broken.with_name("job.toml"))

    with pytest.raises(FaultyFile, match="also the id of job"):
        registry.get("job")


def test_a_change_is_noticed_even_with_the_same_size_and_time(home):
    path = home.write("workflows/job.toml", text(title="one"))
    for settled, title in ((False, "two"), (True, "six")):
        # Past the age from which the registry trusts a time stamp.
        time.sleep(2.1 if settled else 0)
        before, stamp = registry.get("job"), path.stat()
        assert registry.get("job") is before

        path.write_text(text(title=title))
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

        assert registry.get("job").workflow.title == title
    path.unlink()
    assert registry.entries() == []


def test_a_parent_is_faulty_only_while_its_child_is_missing(home):
    home.write("workflows/job.toml", text().replace('"set"', '"workflow"\nworkflow = "child"'))
    with pytest.raises(FaultyFile, match="unknown workflow 'child'"):
        registry.get("job")

    home.write("workflows/child.toml", text("child"))

    assert registry.get("job").workflow.id == "job"


def test_a_file_from_a_windows_editor_is_the_same_version(home):
    path = home.write("workflows/job.toml", text())
    clean = registry.get("job").hash
    path.unlink()
    path.with_name("Déploiement.TOML").write_text(text(), encoding="utf-8-sig", newline="\r\n")

    assert registry.get("job").hash == clean


def test_a_pinned_version_outlives_its_file_and_is_recorded_once(any_home):
    path = any_home.write("workflows/job.toml", text(title=str(any_home.root)))
    version = registry.get("job")
    versions.pin(version)
    versions.pin(version)
    path.unlink()

    assert versions.load(version.hash) == version.workflow
    assert [event.payload.text for event in store.read(types=["workflow.pinned"])] == [version.text]
    assert store.read_artifact(version.hash).decode() == version.text
    with CaptureQueriesContext(connection) as queries:
        versions.load(version.hash)
    assert len(queries) == 0


def test_a_version_is_never_loaded_from_altered_records(home):
    pinned = []
    for title in ("first", "second"):
        home.write("workflows/job.toml", text(title=title))
        pinned.append(registry.get("job"))
        versions.pin(pinned[-1])
    first, second = (WorkflowVersion.objects.get(hash=version.hash) for version in pinned)
    WorkflowVersion.objects.filter(hash=first.hash).delete()
    WorkflowVersion.objects.filter(hash=second.hash).update(event_id=first.event_id)

    with pytest.raises(versions.VersionMissing):
        versions.text_of(second.hash)
    with tampering() as cursor:
        cursor.execute("UPDATE artifacts SET content = %s", [b"altered"])
    with pytest.raises(store.TamperedLog):
        versions.text_of(second.hash)


def test_a_file_that_holds_a_secret_is_not_pinned(home, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "a-secret-value")
    home.write("config.toml", '[secrets]\nenv = ["DEPLOY_KEY"]')
    home.write("workflows/job.toml", text(title="a-secret-value"))

    with pytest.raises(FaultyFile, match="configured secret"):
        versions.pin(registry.get("job"))
    assert store.read(types=["workflow.pinned"]) == []
    assert "[secret:DEPLOY_KEY]" in accounts.api("auditor", "auditor").get("/workflows/job").json()["source"]


def test_the_api_lists_good_and_faulty_workflows_by_page(home):
    for name in ("a", "c", "é"):
        home.write(f"workflows/{name}.toml", text(name))
    home.write("workflows/b.toml", text("b").replace("start", "strat"))
    client, listed, link = accounts.api("auditor", "auditor"), [], "/workflows?limit=3"
    while link:
        page = client.get(link).json()
        listed, link = listed + page["results"], page["next"]

    assert [(item["id"], item["valid"]) for item in listed] == [
        ("a", True),
        ("b", False),
        ("c", True),
        ("é", True),
    ]
    assert listed[1]["faults"] == [
        {
            "file": str(workflows_folder() / "b.toml"),
            "field": "strat",
            "message": "unknown key",
            "suggestion": "did you mean 'start'?",
        }
    ]


def test_the_api_shows_a_workflows_source_graph_and_versions(home):
    home.write("workflows/job.toml", text())
    versions.pin(registry.get("job"))
    client = accounts.api("approver-1", "approver")

    shown = client.get("/workflows/job").json()

    assert shown["source"] == text()
    assert shown["graph"] == {
        "nodes": [{"id": "only", "kind": "set", "title": ""}],
        "edges": [],
        "start": "only",
    }
    assert [version["hash"] for version in shown["versions"]] == [shown["hash"]]
    assert [client.get(path).status_code for path in ("/workflows/other", "/workflows/%00")] == [404, 404]
    assert [Client().get(path).status_code for path in ("/workflows", "/workflows/job")] == [401, 401]
