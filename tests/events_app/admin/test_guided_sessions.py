import json

from django.core.management import call_command

from events_app.audit import verify_database
from sessions_app.guided.models import GuidedSession
from tests.events_app.admin.reading import SESSIONS, get, listed, words
from tests.support import accounts
from tests.support.guided import in_process, save_guided
from workflows_app.models import WorkflowVersion


def test_a_guided_session_is_found_replayed_and_rebuilt_and_its_versions_are_compared(home):
    agent = in_process(accounts.principal("operator", "operator"))
    auditor = accounts.signed_in("auditor", "auditor")
    for note in ("Be brief.", "Be thorough."):
        save_guided(home, "job", {"plan": {}}, {"resources/guide.md": f"# Guide\n\n{note}\n"})
        session = agent.start("job")
    session.go("plan")
    session_id = str(GuidedSession.objects.get(index=session.index).id)

    assert listed(auditor, f"{SESSIONS}?q={session.index}") == [session_id]
    assert f"Index {session.index}" in words(get(auditor, f"{SESSIONS}{session_id}/change/"))
    page = get(
        auditor,
        f"/admin/workflows_app/workflowversion/{WorkflowVersion.objects.latest('event_id').pk}/change/",
    )
    assert 'data-id="plan"' in page
    assert "-Be brief. +Be thorough." in words(page)
    stages = [
        json.loads(call_command("replay", session_id, *until))["stage"] for until in ([], ["--until=1"])
    ]
    assert stages == ["plan", None]
    assert json.loads(call_command("replay", session_id))["guided"]["history"]
    assert verify_database.verify().passed
