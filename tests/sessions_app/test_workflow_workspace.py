"""A workflow that names its workspace."""

import pytest

from sessions_app import services, workspaces
from sessions_app.bodies import StartRequest
from tests.support.sessions import Hosted, operator, save_workflow, start

DONE = '[stages.done]\nkind = "set"'


@pytest.fixture
def folders(home, tmp_path):
    made = {name: tmp_path / name for name in ("site", "docs")}
    for folder in made.values():
        folder.mkdir()
    home.write("config.toml", "".join(f'[workspaces.{name}]\npath = "{at}"\n' for name, at in made.items()))
    save_workflow(home, DONE, top='workspace = "site"')
    return made


def test_its_sessions_work_there_unless_the_starter_names_another(folders):
    elsewhere = services.start_session(operator(), StartRequest(workflow_id="job", workspace="docs"))

    assert (start().workspace, Hosted(elsewhere.session_id).workspace) == (folders["site"], folders["docs"])


def test_a_child_that_needs_another_workspace_than_its_parents_does_not_start(home, folders):
    child = '[stages.child]\nkind = "workflow"\nworkflow = "job"'
    save_workflow(home, child, id="same", top='workspace = "site"')
    save_workflow(home, child, id="other", top='workspace = "docs"')

    assert start("same").run().children[0].workspace == folders["site"]
    assert start("other").run().state.failure.reason == "child_invalid"


def test_a_workspace_that_the_config_lacks_is_named(home, folders):
    save_workflow(home, DONE, id="typo", top='workspace = "sit"')

    with pytest.raises(workspaces.UnknownWorkspace, match="'site'"):
        start("typo")
