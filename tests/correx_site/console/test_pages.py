"""Every page, over one installation that has something of everything."""

import html
import re
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from django.test import Client

from correx_site.console import charts
from events_app.common.actors import local_principal
from sessions_app.models import Session
from tests.correx_site.console import scene as scenes
from tests.support import accounts
from tests.support.model import ScriptedModel
from tests.support.pages import buttons_of, text_of


@pytest.fixture(scope="module")
def scene(shared_home):
    with ScriptedModel() as model:
        yield scenes.build(shared_home, model)


@pytest.fixture(scope="module")
def admin(scene):
    return accounts.signed_in("admin", "admin")


def test_every_role_reads_every_page_and_is_offered_only_what_it_may_do(scene):
    offered = {}
    for role in ("operator", "approver", "auditor"):
        client = accounts.signed_in(f"{role}-3", role)
        pages = [client.get(path) for path in scenes.pages(scene).values()]
        assert {page.status_code for page in pages} == {200}
        offered[role] = {label for page in pages for label in buttons_of(page)}

    assert offered["operator"] - offered["auditor"] == {
        *("Cancel session", "Resume from the failed stage", "Send", "Start session"),
        *("Run again from here", "Run again from here: work"),
    }
    assert {"Approve and run", "Revoke, and ask again"} <= offered["approver"] - offered["auditor"]
    assert offered["approver"] & offered["operator"] == offered["auditor"]


def test_no_page_is_open_to_someone_who_is_signed_out(scene):
    for path in scenes.pages(scene).values():
        assert Client().get(path).url.startswith("/ui/sign-in?next=")


def test_no_link_on_any_page_is_dead(scene, admin):
    pages = [admin.get(path).text for path in scenes.pages(scene).values()]
    links = {html.unescape(link) for page in pages for link in re.findall(r'<a [^>]*href="(/[^"]*)"', page)}

    assert {link: status for link in links if (status := admin.get(link).status_code) != 200} == {}


def test_the_list_shows_status_stage_age_cost_and_what_each_waits_for(scene, admin):
    shown = text_of(admin.get("/ui/sessions"))

    assert re.search(
        r"Fix the basket's tests \w+ Make the basket's tests pass. "
        r"Waits for a decision at fix by operator \$0.0141 Waiting(just now|\d+ min ago)",
        shown,
    )
    assert "Waits for its children at each" in shown
    assert "Provider unauthorized at work" in shown


def test_filters_and_search_narrow_the_list(scene, admin):
    def found(**query):
        return {row.id for row in admin.get("/ui/sessions", query).context["sessions"]}

    assert (
        found(status="failed") == found(q="KEY assist") == found(q=str(scene.failed.id)) == {scene.failed.id}
    )
    assert found(workflow="fix-basket") == {scene.fixing.id}
    assert found(parent=scene.parent.id) == {child.id for child in scene.parent.children}
    assert found(q="%") == found(q="\0") == found(workflow="\0") == set()


def test_a_session_shows_its_banner_path_timeline_and_tasks(scene, admin):
    page = admin.get(f"/ui/sessions/{scene.fixing.id}")
    shown = text_of(page)

    assert "Waiting for a decision: Change basket.py" in shown
    assert re.findall(r'class="edge taken" data-from="(\w+)" data-to="(\w+)"', page.text) == [("test", "fix")]
    assert re.findall(r'class="node[^"]*current" data-id="(\w+)"', page.text) == ["fix"]
    for part in ("Ran shell python3 check.py exit 1", "AssertionError: 40", "Fix the discount (in progress)"):
        assert part in shown
    assert "<strong>amount</strong>" in page.text
    assert re.search(r'class="added"[^>]*><span>\+    return round\(subtotal \* ', page.text)


def test_a_decision_is_shown_with_who_made_it_and_a_parent_with_its_childrens_requests(scene, admin):
    assert "Approved by approver-1" in text_of(admin.get(f"/ui/sessions/{scene.granted.id}"))
    assert text_of(admin.get(f"/ui/sessions/{scene.parent.id}")).count("A child waits for a decision") == 2
    assert len(admin.get(f"/ui/sessions/{scene.parent.children[0].id}").context["requests"]) == 1


def test_every_event_can_be_shown_and_each_has_its_raw_json(scene, admin):
    events = scene.granted.events()

    everything = admin.get(f"/ui/sessions/{scene.granted.id}?all=1")

    assert [entry.event.id for entry in everything.context["entries"]] == [event.id for event in events]
    for event in events:
        assert event.row.hash.hex() in text_of(
            admin.get(f"/ui/sessions/{event.session_id}/events/{event.sequence}")
        )


def test_a_workflow_shows_its_graph_source_and_versions_or_its_faults(scene, admin):
    page = admin.get("/ui/workflows/fix-basket")

    assert 'data-id="ship"' in page.text
    assert 'message = "The tests pass. Ship it?"' in text_of(page)
    assert f"{scene.fixing.row.workflow_hash[:8]}Current" in text_of(page)
    assert "stages.one.next: unknown stage 'tow'" in text_of(admin.get("/ui/workflows/broken"))


def test_the_overview_has_provider_health_and_the_four_charts(scene, admin):
    shown = text_of(admin.get("/ui/"))

    assert "local scriptedIts last call worked. Healthy" in shown
    assert "50% completed 1 completed, 1 failed, 0 cancelled" in shown
    assert "Spend $0.0147" in shown
    assert "Failures by layer 1 failed Provider1" in shown
    assert re.search(r"Time to decision \d+ s one decision Under 1 min1", shown)
    later = datetime.now(UTC) + timedelta(days=charts.DAYS + 1)
    assert set(charts.charts(local_principal(), Session.objects.all(), later).values()) == {None}


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/ui/sessions?status=asleep", 400),
        ("/ui/sessions?parent=x", 400),
        (f"/ui/sessions?q={'a' * 201}", 400),
        ("/ui/sessions?q=" + "a+" * 100, 200),
        ("/ui/sessions?after=1e3", 400),
        (f"/ui/sessions/{uuid.UUID(int=0)}", 404),
        ("/ui/sessions/{id}?until=x", 400),
        ("/ui/sessions/{id}?until=999999999999", 200),
        ("/ui/sessions/{id}/events/0", 404),
        ("/ui/sessions/{id}/events/999", 404),
        (f"/ui/sessions/{{id}}/events/{'9' * 40}", 404),
        ("/ui/workflows/none", 404),
        (f"/ui/versions/{'0' * 64}", 404),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_odd_address_never_gives_a_server_error(scene, admin, path, status):
    assert admin.get(path.format(id=scene.fixing.id)).status_code == status
