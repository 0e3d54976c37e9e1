"""The admin as an auditor uses it, on one history."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from approvals_app.models import Grant
from correx_site.accounts import services
from events_app import store
from events_app.admin.base import RecordAdmin
from events_app.audit import verify_database
from events_app.audit.verify_export import verify_export
from events_app.common.actors import local_principal
from sessions_app.actions.models import Action
from tests.events_app.admin.reading import ACTIONS, APPROVALS, EVENTS, SESSIONS, get, listed, words
from tests.events_app.audit.history import make_history
from tests.support import accounts
from workflows_app.models import WorkflowVersion


@pytest.fixture(scope="module")
def history(shared_home):
    return make_history(shared_home)


@pytest.fixture(scope="module")
def auditor(history):
    return accounts.signed_in("auditor", "auditor")


def records():
    for model, model_admin in admin.site._registry.items():
        if isinstance(model_admin, RecordAdmin):
            yield model, f"/admin/{model._meta.app_label}/{model._meta.model_name}/"


def actions_of(session):
    return [str(event.id) for event in session.events("tool.started")]


def test_only_auditors_and_admins_enter(history):
    for client, status in ((Client(), 302), (accounts.signed_in("staff", "operator", "approver"), 403)):
        for _, address in records():
            assert client.get(address).status_code == status
        assert client.post(f"{EVENTS}export.jsonl").status_code == status
        assert client.post(f"{EVENTS}verify").status_code == status
    assert accounts.signed_in("root", "admin").get(EVENTS).status_code == 200


def test_nobody_adds_edits_or_deletes_a_record_superusers_included(history):
    root = accounts.signed_in("root", "admin")
    User.objects.filter(username="root").update(is_superuser=True, is_staff=True)
    last_id = store.last_id()
    assert len(list(records())) == 11

    for model, address in records():
        key = model.objects.values_list("pk", flat=True).first() or 1
        count = model.objects.count()
        assert root.post(f"{address}add/").status_code == 403
        assert root.post(f"{address}{key}/change/").status_code == 403
        assert root.post(f"{address}{key}/delete/", {"post": "yes"}).status_code == 403
        root.post(address, {"action": "delete_selected", "_selected_action": key, "post": "yes"})
        assert model.objects.count() == count

    assert store.last_id() == last_id
    assert verify_database.verify().passed


def test_an_actions_page_tells_its_whole_story(history, auditor):
    session = history.release
    story = words(get(auditor, f"{ACTIONS}{actions_of(session)[-1]}/change/"))
    policy = session.payloads("tool.assessed")[-1].assessment.verdict.policy_hash
    receipt = session.payloads("tool.completed")[-1].receipt

    told = [
        "Allowed by approver-2, approver-1 on this request",
        "Started by operator",
        f"release, version {session.row.workflow_hash[:12]}",
        f"Policy version {policy[:12]}",
        f"Model {session.payloads('inference.completed')[2].model}",
        "content replicas = 50",
        "What was shown",
        "+replicas = 50",
        "Edited, and then shown as",
        "By approver-2",
        "+replicas = 5 ",
        "approver-1 approver — token approve",
        "no: voided by an edit",
        "approver-2 approver — token approve",
        "Refused decisions",
        "What ran",
        "content replicas = 5 ",
        f"deploy/app.cfg absent {receipt.changed[0].after}",
    ]
    place = 0
    for part in told:
        assert part in story[place:], part
        place = story.index(part, place)


def test_the_ready_filters_answer_the_auditors_questions(history, auditor):
    by_default, by_rule, approved = actions_of(history.release)
    [by_grant], [interrupted] = actions_of(history.granted), actions_of(history.interrupted)

    assert listed(auditor, f"{ACTIONS}?show=risky_unasked") == [by_grant, by_rule]
    naming = words(get(auditor, f"{ACTIONS}?show=risky_unasked"))
    assert history.release.payloads("tool.assessed")[1].assessment.verdict.rule in naming
    assert f"grant {str(Grant.objects.get().id)[:8]} of approver-1" in naming
    assert listed(auditor, f"{ACTIONS}?show=no_person") == [by_rule, by_default]
    assert listed(auditor, f"{ACTIONS}?outcome=unknown") == [interrupted]
    assert listed(auditor, f"{ACTIONS}?allowed_by=approval&workflow=release") == [approved]
    assert listed(auditor, f"{APPROVALS}?status=expired") == [str(history.expired)]
    assert listed(auditor, f"{APPROVALS}?show=no_person") == [str(history.unasked)]
    assert len(listed(auditor, f"{EVENTS}?show=refused")) == 1
    changes = {store.load_event(int(key)).type for key in listed(auditor, f"{EVENTS}?show=access")}
    assert changes >= {"user.added", "token.created", "policy.changed"}


def test_changes_made_in_the_admin_reach_the_ready_filter_under_the_admins_name(history, auditor):
    root, users = accounts.signed_in("root-2", "admin"), "/admin/correx_site/account/"
    root.post(f"{users}add/", {"username": "newcomer", "roles": ["operator"]})
    root.post(f"{users}{User.objects.get(username='newcomer').pk}/change/", {"roles": ["approver"]})

    found = listed(auditor, f"{EVENTS}?show=access&actor=root-2")

    assert [store.load_event(int(key)).type for key in found] == [
        "user.disabled",
        "user.roles_changed",
        "user.added",
    ]


def test_filters_and_searches_select_exactly_their_rows(history, auditor):
    release, today = history.release, datetime.now(UTC).date()
    its_events = [str(event.id) for event in reversed(release.events())]
    first_day = store.load_event(1).at.date()
    by_default, _, approved = actions_of(release)

    assert listed(auditor, f"{EVENTS}?q={release.id}") == its_events
    assert listed(auditor, f"{EVENTS}?workflow=release&since={first_day}&until={today}") == its_events
    assert listed(auditor, f"{EVENTS}?since={today + timedelta(1)}") == []
    assert listed(auditor, f"{EVENTS}?until={first_day - timedelta(1)}") == []
    assert listed(auditor, f"{EVENTS}?actor=approver-2&type=approval.edited") == [
        str(release.events("approval.edited")[0].id)
    ]
    assert str(release.events("approval.voted")[1].id) in listed(auditor, f"{EVENTS}?q=é+=1%2B1")
    assert listed(auditor, f"{EVENTS}?q=%25") == []
    assert listed(auditor, f"{ACTIONS}?tool=list_dir&risk=low&starter=operator") == [by_default]
    assert listed(auditor, f"{ACTIONS}?tool=shell") == []
    assert listed(auditor, f"{ACTIONS}?q=APP.cfg") == [approved]
    assert listed(auditor, f"{ACTIONS}?q={Grant.objects.get().id}") == actions_of(history.granted)
    assert listed(auditor, f"{SESSIONS}?status=failed") == [str(history.rejected.id)]
    assert listed(auditor, f"{SESSIONS}?q={release.id}") == [str(release.id)]


def test_an_event_of_an_unknown_type_is_listed_raw_and_marked(history, auditor):
    assert "teleport.finished unknown type" in words(get(auditor, f"{EVENTS}?type=teleport.finished"))
    assert "distance 3 where <far>" in words(get(auditor, f"{EVENTS}{history.unknown.id}/change/"))
    assert "teleport.finished" in get(auditor, f"{SESSIONS}{history.rejected.id}/change/")


def test_a_departed_users_decisions_stay_attributed(history, auditor):
    services.set_enabled(local_principal(), "approver-2", enabled=False)
    User.objects.filter(username="approver-2").delete()

    assert "approver-2 approver token approve" in words(
        get(auditor, "/admin/approvals_app/vote/?voter=approver-2")
    )
    assert "approver-2" in words(get(auditor, f"{ACTIONS}?allowed_by=approval"))


def test_a_workflow_version_has_its_graph_and_its_difference_from_another(history, auditor):
    old, new = WorkflowVersion.objects.filter(workflow_id="report").order_by("event_id")
    address = "/admin/workflows_app/workflowversion/{}/change/"

    page = get(auditor, address.format(new.hash))

    assert 'data-id="write"' in page
    assert '-args = { path = "report.txt"' in html.unescape(page)
    assert '+args = { path = "report.txt"' in words(
        get(auditor, f"{address.format(old.hash)}?against={new.hash}")
    )


def test_selected_sessions_and_the_whole_log_are_verified_and_exported(history, auditor, tmp_path):
    chosen = {"index": 0, "_selected_action": actions_of(history.release)}
    extent = f"OK: {len(history.release.events())} events in 1 stream"

    assert extent in auditor.post(ACTIONS, chosen | {"action": "verify"}, follow=True).text
    (tmp_path / "one").write_bytes(auditor.post(ACTIONS, chosen | {"action": "export_jsonl"}).getvalue())
    assert extent in str(verify_export(tmp_path / "one"))
    assert (
        auditor.post(ACTIONS, chosen | {"action": "export_csv"}).getvalue().startswith(b'"At (UTC)","Tool"')
    )

    assert f"OK: {store.last_id()} events" in auditor.post(f"{EVENTS}verify").getvalue().decode()
    download = auditor.post(f"{EVENTS}export.jsonl")
    (tmp_path / "all").write_bytes(download.getvalue())
    assert f"OK: {store.last_id()} events" in str(verify_export(tmp_path / "all"))
    assert re.fullmatch(r'attachment; filename="correx-.*\.jsonl"', download["Content-Disposition"])


def test_no_list_counts_and_none_queries_once_a_row(history, auditor):
    for _, address in records():
        with CaptureQueriesContext(connection) as queries:
            get(auditor, address)
        statements = [query["sql"] for query in queries]
        assert len(statements) <= 17, statements
        assert not any("COUNT(" in statement or "OFFSET" in statement for statement in statements)


def test_bad_addresses_and_selections_get_a_4xx(history, auditor):
    queries = [
        "before=x",
        "before=" + "9" * 30,
        "since=soon",
        "show=x",
        "q=%00",
        "payload__contains=a",
        "q=" + "a" * 2000,
    ]
    for query in queries:
        assert auditor.get(f"{EVENTS}?{query}").status_code == 400, query
    for query in (
        "o=9.x",
        "p=99",
        "all=",
        "until=9999-12-31",
        "since=0001-01-01",
        "q=" + "9" * 40,
        "_facets",
    ):
        assert auditor.get(f"{EVENTS}?{query}").status_code == 200, query
    for _, address in records():
        for key in ("x", "9" * 30):
            assert auditor.get(f"{address}{key}/change/").status_code == 404, address
    for address in (ACTIONS, SESSIONS):
        for key in ("x", "9" * 30):
            selection = {"action": "verify", "index": 0, "_selected_action": key}
            assert auditor.post(address, selection).status_code == 400
    assert auditor.post(f"{EVENTS}export.xml").status_code == 404
    assert Action.objects.count() == 6
