"""An operator's day in a real browser, on a desktop and on a phone."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import workflows_app
from tests.correx_site.console import scene as scenes
from tests.correx_site.console.test_in_chromium import button, live, visit
from tests.correx_site.console.test_many_sessions import SUM, TASK
from tests.support.browser import DESKTOP, PHONE, aside, overflows, serious_findings
from tests.support.server import Server
from tests.support.sessions import save_workflow, start

EXAMPLES = Path(workflows_app.__file__).parent / "examples"
SMALLEST_LABEL = """() => Math.min(...[...document.querySelectorAll(".graph text")].map(
    (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""

on_both = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def site(shared_home):
    scenes.save_workflows(shared_home)
    save_workflow(shared_home, SUM, id="sum", top=TASK)
    for name in ("fix-tests", "decision-record"):
        shared_home.write(f"workflows/{name}.toml", (EXAMPLES / f"{name}.toml").read_text())
    aside(lambda: [start("sum", task=f"Refund order {n} {'x' * 300}").run() for n in (104277, 104278)])
    with Server(shared_home) as running:
        yield running


def opened(windows, site, path, device):
    return visit(windows.open(site, "operator", "operator", "approver", device=device), path)


@on_both
def test_a_session_is_found_by_its_task_and_back_brings_the_filters_of_the_rows(windows, site, device):
    page = opened(windows, site, "/ui/sessions", device)
    page.get_by_label("Search sessions").fill("add 104277")
    page.keyboard.press("Enter")
    page.wait_for_url("**q=add+104277*")
    live(page).get_by_label("Status").select_option("failed")
    expect(page.get_by_text("No session matches")).to_be_visible()

    page.go_back()
    expect(page.locator("#rows > li")).to_have_count(1)
    expect(page.get_by_label("Status")).to_have_value("")
    page.go_back()
    expect(page.get_by_label("Search sessions")).to_have_value("")
    assert not overflows(page)

    page.get_by_text("Refund order 104277").click()
    expect(page.locator("#result").get_by_text("42")).to_be_in_viewport()
    assert (overflows(page), serious_findings(page)) == (False, [])


def test_an_approver_on_a_phone_sees_a_message_arrive_and_the_graph_shows_their_choice(windows, site):
    session = opened(windows, site, "/ui/workflows/decision-record", PHONE)
    button(session, "Start session").press("Enter")
    address = session.get_by_role("link", name="Review").first.get_attribute("href")
    request = visit(windows.open(site, "approver-1", "approver", device=PHONE), address)

    live(session).get_by_label("Message", exact=True).fill("Stop! Do not ship")
    button(session, "Send").press("Enter")

    expect(session.locator("#timeline").get_by_text("no agent will read it")).to_be_visible()
    expect(request.locator("#written").get_by_text("Stop! Do not ship")).to_be_in_viewport()
    assert (overflows(request), serious_findings(request)) == (False, [])
    request.get_by_label("Accept", exact=True).check()
    button(request, "Approve and continue").press("Enter")
    expect(session.locator('.edge.taken[data-from="review"]')).to_have_text("review leads to existing.")


@on_both
def test_a_wide_graph_stays_legible(windows, site, device):
    page = opened(windows, site, "/ui/workflows/fix-tests", device)

    assert page.evaluate(SMALLEST_LABEL) >= 10
    drawing = page.locator(".drawing")
    assert device is PHONE or drawing.evaluate("(frame) => frame.scrollWidth == frame.clientWidth")
    assert not overflows(page)


def test_the_api_reference_leads_back_to_the_console(windows, site):
    page = windows.open(site, "operator", "operator", device=PHONE)
    page.goto("/docs")
    page.get_by_role("link", name="Back to the console").tap()

    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
