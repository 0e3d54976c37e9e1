"""What a program is told of a request that it sends over REST."""

from approvals_app.notifications import messages
from events_app import store
from tests.approvals_app.test_conditions import OUTSIDE
from tests.support import sessions
from tests.support.accounts import api, signed_in


def test_a_deny_rule_holds_under_another_programs_names_for_its_tools(home):
    home.write("policy.toml", OUTSIDE.text)
    calls = [
        ("Bash", {"command": "terraform destroy"}),
        ("Write", {"file_path": ".env"}),
        ("Write", {"file_path": "/projects/site/deploy/app.yml"}),
        ("Write", {"file_path": "/projects/site/notes.md"}),
    ]
    client = api("operator", "operator")
    bodies = [{"message": "May I?", "tool": tool, "arguments": arguments} for tool, arguments in calls]
    statuses = [client.post("/approvals", json=body).json()["status"] for body in bodies]
    assert statuses == ["rejected", "rejected", "rejected", "approved"]


def test_what_nothing_rated_is_unrated_over_rest_in_webhooks_and_in_the_admin(home):
    question, client = "Drop the production database?", api("operator", "operator")
    sessions.save_workflow(home, f'[stages.ask]\nkind = "approval"\nmessage = "{question}"')
    sessions.start().run()
    client.post("/approvals", json={"message": question})

    assert [each["risk"]["level"] for each in client.get("/approvals").json()["results"]] == ["unrated"] * 2
    asked = store.read(types=["approval.requested"])
    assert [messages.for_programs(event.type, event)["data"]["risk"] for event in asked] == ["unrated"] * 2
    listing = signed_in("auditor", "auditor").get("/admin/approvals_app/approval/")
    assert listing.text.count('data-value="unrated"') == 2
