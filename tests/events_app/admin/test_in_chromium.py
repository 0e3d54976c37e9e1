"""The admin in a real browser, at a desk and on a phone."""

import csv

import pytest
from playwright.sync_api import expect

from tests.events_app.admin.reading import ACTIONS, EVENTS, SESSIONS
from tests.events_app.audit.history import make_history
from tests.sessions_app.erasure.marked import MARK, every_row, noted
from tests.support.browser import DESKTOP, PHONE, aside, overflows, serious_findings
from tests.support.server import Server


@pytest.fixture(scope="module")
def site(shared_home):
    aside(lambda: make_history(shared_home))
    with Server(shared_home) as running:
        yield running


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_an_auditor_narrows_the_actions_and_takes_those_rows_away(windows, site, device):
    page = windows.open(site, "auditor", "auditor", device=device)
    page.goto("/admin/")
    page.get_by_role("link", name="Actions that a person approved").click()
    page.locator("[data-filter-title=approver]").get_by_role("link", name="approver-2").click()
    page.get_by_role("textbox", name="Search").fill("app.cfg")
    page.get_by_role("button", name="Search").click()

    expect(page.locator("#chosen")).to_contain_text("allowed by: approval; approver: approver-2")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    assert not overflows(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export this list as CSV").click()
    headings = page.locator("#result_list thead th .text").all_text_contents()[1:]
    with download.value.path().open(newline="") as file:
        [row] = csv.DictReader(file)
    assert list(row) == [heading.strip() for heading in headings]
    assert (row["Arguments"].split()[0], row["Allowed by"]) == ("deploy/app.cfg", "approver-2, approver-1")
    page.goto(f"{ACTIONS}?show=risky_unasked")
    page.locator("#result_list .field-allowed a").last.click()
    page.locator("#result_list tbody th a").click()
    expect(page.locator("#content-main")).to_contain_text('path = "notes/**"')


def test_an_export_after_the_sign_in_has_ended_leads_back_to_its_button(windows, site):
    page, password = windows.open(site), site.password("auditor-2", "auditor")
    page.goto(f"/admin/login/?next={EVENTS}")

    def sign_in():
        page.get_by_label("Username").fill("auditor-2")
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Sign in").click()

    sign_in()
    expect(page.get_by_role("heading", name="Events")).to_be_visible()
    page.context.clear_cookies(name="correx_session")
    page.get_by_role("button", name="Export the log as JSONL").click()
    sign_in()

    expect(page.locator(".messagelist")).to_contain_text("Press the button again")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export the log as JSONL").click()
    assert download.value.path().read_text().endswith('{"record":"end"}\n')


def test_an_admin_revokes_a_token_and_erases_a_session_from_their_pages(windows, site):
    session = aside(lambda: noted(site.home, MARK))
    program = site.client("script", "operator")
    page = windows.open(site, "admin-1", "admin", device=PHONE)

    page.goto("/admin/correx_site/token/?q=script")
    page.locator("#result_list tbody th a").click()
    page.get_by_role("button", name="Revoke this token").click()
    expect(page.locator(".messagelist")).to_contain_text("revoked")
    assert program.get("/sessions").status_code == 401

    page.goto(f"{SESSIONS}{session.id}/change/")
    page.get_by_role("link", name="Erase its content").click()
    page.wait_for_url("**/erase/**")
    assert (overflows(page), serious_findings(page)) == (False, [])
    page.get_by_label("Reason").fill("Request <12>")
    page.get_by_role("button", name="Erase for good").click()
    expect(page.get_by_role("heading", name="Not removed")).to_be_visible()
    page.goto(f"/ui/sessions/{session.id}")
    expect(page.locator("#erased")).to_contain_text("Reason: Request <12>")
    assert (overflows(page), MARK in aside(every_row)) == (False, False)
