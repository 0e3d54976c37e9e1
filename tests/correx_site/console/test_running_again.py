from uuid import UUID

from sessions_app import services
from sessions_app.bodies import StartRequest
from tests.support import accounts
from tests.support.sessions import Hosted, operator, save_workflow

STAGES = """
[stages.first]
kind = "set"
next = "second"

[stages.second]
kind = "set"
values = { text = "%s" }
"""
INPUTS = """
inputs.note = { type = "string" }
inputs.size = { enum = [%s], default = "small" }
inputs.tags = { type = "array" }
"""


def ended(home, tmp_path):
    (site := tmp_path / "site").mkdir()
    home.write("config.toml", f'[workspaces.site]\npath = "{site}"')
    save_workflow(home, STAGES % "stages.first.none", top=INPUTS % '"small", "large"')
    inputs = {"note": "one\r\n<b>two</b>", "size": "large", "tags": ["a", None]}
    request = StartRequest(workflow_id="job", inputs=inputs, workspace="site")
    return Hosted(services.start_session(operator(), request).session_id).run()


def opened(reply):
    return Hosted(UUID(reply.headers["Location"].rpartition("/")[2])).run()


def test_run_again_from_here_starts_one_fork(home, tmp_path):
    source = ended(home, tmp_path)
    save_workflow(home, STAGES % "inputs.size", top=INPUTS % '"small", "large"')
    client, address = accounts.signed_in("operator", "operator"), f"/ui/sessions/{source.id}"

    forms = [entry.fork for entry in client.get(address).context_data["entries"] if entry.fork]
    once, twice = (opened(client.post(address, {"do": "fork", **forms[1]})) for _ in range(2))

    assert [form["stage"] for form in forms] == ["first", "second", ""]
    assert (once.id, once.state.outputs["second"]) == (twice.id, {"text": "large"})
    page = client.get(f"/ui/sessions/{once.id}").text
    assert "reused from the source" in page
    assert "It works in the same workspace as the source." in page
    assert f"/ui/sessions/{once.id}" in client.get(address).text
    assert "Run again" not in accounts.signed_in("auditor", "auditor").get(address).text


def test_start_again_fills_in_the_form_and_names_what_no_longer_fits(home, tmp_path):
    source = ended(home, tmp_path)
    client, address = accounts.signed_in("operator", "operator"), f"/ui/sessions/{source.id}/again"
    assert address in client.get(f"/ui/sessions/{source.id}").text

    page = client.get(address)
    typed = {field.key: field.text for field in page.context_data["fields"]}
    again = opened(client.post(address, typed | {"workspace": "site"}))

    assert '<option value="site" selected>' in page.text
    assert (again.state.origin.inputs, again.workspace) == (source.state.origin.inputs, source.workspace)
    home.write("config.toml", "[tools]")
    save_workflow(home, STAGES % "1", top=INPUTS % '"small"')
    changed = client.get(address).text
    assert "had for size." in changed
    assert "Its workspace, site, can no longer be chosen." in changed
