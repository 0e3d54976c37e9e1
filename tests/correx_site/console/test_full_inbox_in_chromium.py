"""Working through requests in a real browser: the keys keep their place, and nothing typed is lost."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
import time_machine
from playwright.sync_api import expect

from approvals_app import services
from tests.correx_site.console import scene as scenes
from tests.correx_site.console.test_in_chromium import (
    DISCONNECTED,
    button,
    decide,
    live,
    pending_request,
    visit,
)
from tests.support.browser import DESKTOP, PHONE, aside, overflows
from tests.support.model import ScriptedModel, call, say
from tests.support.server import Server
from tests.support.sessions import operator, save_workflow


@pytest.fixture(scope="module")
def scripted():
    with ScriptedModel() as model:
        model.respond_with(lambda request: say("Done."))
        yield model


@pytest.fixture(scope="module")
def site(shared_home, scripted):
    shared_home.write("config.toml", scripted.config() + '[tools]\nsandbox = "off"\n')
    scenes.save_workflows(shared_home)
    aside(operator)
    with Server(shared_home) as running:
        yield running


def opened(windows, site, path, device=PHONE):
    return visit(windows.open(site, "approver-1", "approver", "operator", device=device), path)


def press(page, name):
    """By keyboard, which need not wait for a new button to settle."""
    button(page, name).press("Enter")


def deployment(site, scripted):
    return pending_request(
        site, scripted, call("write_file", path="deploy/app.yaml", content="replicas: 50\n")
    )


def previewing(windows, site, request):
    page = opened(windows, site, f"/ui/inbox/{request['id']}")
    page.get_by_text("Edit before approving").tap()
    page.get_by_label("content", exact=True).fill("replicas: 5\n")
    press(page, "Preview the edit")
    expect(page.get_by_text("This is your edit")).to_be_visible()
    return live(page)


def test_j_keeps_its_place_when_its_row_leaves_and_n_goes_on_after_a_vote(windows, site, scripted):
    _, leaving, voted, last = (deployment(site, scripted) for _ in range(4))
    page = opened(windows, site, "/ui/inbox", DESKTOP)
    page.locator(f"#approval-{leaving['id']} a").focus()

    decide(site, leaving, decision="reject")
    expect(page.locator(f"#approval-{leaving['id']}")).to_have_count(0)
    page.keyboard.type("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{voted['id']}")
    press(live(page), "Vote to approve (1 of 2)")
    expect(page.get_by_text("Your vote is in")).to_be_visible()
    live(page).keyboard.type("n")

    page.wait_for_url(f"**/{last['id']}")
    page.set_viewport_size(PHONE["viewport"])
    expect(visit(page, "/ui/inbox?show=waiting").locator(f"#approval-{voted['id']}")).to_contain_text(
        "You voted"
    )
    assert not overflows(page)


def test_a_preview_hears_of_a_vote_an_edit_and_the_outcome_and_keeps_my_text(windows, site, scripted):
    request = deployment(site, scripted)
    page = previewing(windows, site, request)

    decide(site, request, comment="Fifty is right.")
    expect(page.locator("#meanwhile")).to_contain_text("approver-2 voted to approve.Fifty is right.")
    expect(page.locator(".listing .added")).to_have_text("+replicas: 5")

    theirs = {"path": "deploy/web.yaml", "content": "replicas: 7\n"}
    edited = decide(site, request, arguments=theirs, comment="Seven will do.")
    expect(page.locator("#changed")).to_contain_text("approver-2 edited the call.")
    expect(page.locator("#changed")).to_contain_text("Seven will do.")
    expect(page.locator("#approve")).to_be_disabled()
    press(page, "Show the new version")
    expect(page.get_by_label("content", exact=True)).to_have_value("replicas: 5\n")
    expect(page.get_by_label("path", exact=True)).to_have_value("deploy/web.yaml")
    expect(page.locator("#approve")).to_be_hidden()

    press(page, "Preview the edit")
    expect(page.get_by_text("This is your edit")).to_be_visible()
    decide(site, edited, decision="reject", comment="Not today.")
    expect(page.locator("#settled")).to_contain_text("Not today.")
    expect(page.locator("#rescued")).to_contain_text("replicas: 5")
    expect(page.locator("#rescued")).to_be_in_viewport()
    press(page, "Discard it")
    page.reload()
    expect(live(page).locator("#rescued")).to_be_hidden()


def test_a_preview_hears_of_an_expiry(windows, site, scripted):
    request = deployment(site, scripted)
    page = previewing(windows, site, request)

    with time_machine.travel(datetime.now(UTC) + timedelta(hours=3)):
        aside(lambda: services.expire(UUID(request["id"])))

    expect(page.locator("#settled")).to_contain_text("Expired")
    expect(page.locator("#rescued")).to_contain_text("replicas: 5")


def test_back_to_a_preview_sends_nothing_again_and_a_taken_edit_is_forgotten(windows, site, scripted):
    page = previewing(windows, site, deployment(site, scripted))
    page.get_by_role("link", name="Sessions").tap()
    page.wait_for_url("**/ui/sessions")

    page.go_back()
    expect(page.get_by_label("content", exact=True)).to_have_value("replicas: 5\n")
    press(live(page), "Preview the edit")
    expect(page.get_by_text("This is your edit")).to_be_visible()
    press(live(page), "Vote to approve (1 of 2)")
    expect(page.get_by_text("Your vote is in")).to_be_visible()
    expect(live(page).locator("#unsent")).to_be_hidden()
    page.go_back()

    expect(page.get_by_text("approver-1 edited this call.")).to_be_visible()


def test_an_answer_outlasts_a_failed_send_and_an_ended_sign_in(windows, site, scripted):
    request = pending_request(site, scripted, call("ask_human", question="Which region?"))
    page = opened(windows, site, path := f"/ui/inbox/{request['id']}")
    page.get_by_label("Your answer").fill("Use eu-west.")

    page.route(
        f"**{path}", lambda route: route.abort() if route.request.method == "POST" else route.fallback()
    )
    press(page, "Send the answer")
    page.wait_for_url("chrome-error://**")
    page.unroute_all()
    windows.expect_errors(*DISCONNECTED)
    expect(visit(page, path).get_by_label("Your answer")).to_have_value("Use eu-west.")

    cookies = page.context.cookies()
    page.context.clear_cookies(name=next(one["name"] for one in cookies if "session" in one["name"]))
    page.evaluate("document.getElementById('decision').submit()")
    page.wait_for_url(lambda url: "/ui/sign-in" in url)
    page.context.add_cookies(cookies)
    press(visit(page, path), "Send the answer")

    expect(page.locator("#settled")).to_contain_text("Answered by approver-1. Use eu-west.")
    expect(live(page).locator("#rescued")).to_be_hidden()


def test_a_start_form_outlasts_its_workflow_file_being_broken(windows, site):
    def save(route=""):
        inputs = 'inputs.task = { type = "string" }\ninputs.size = { enum = ["small", "large"] }'
        save_workflow(site.home, f'[stages.only]\nkind = "set"\n{route}', id="fragile", top=inputs)

    save()
    page = opened(windows, site, "/ui/workflows/fragile")
    page.get_by_label("task").fill("A long task.")
    page.get_by_label("size").select_option("large")

    save('next = "nowhere"')
    press(page, "Start session")
    expect(page.locator("#rescued")).to_contain_text("taskA long task.sizelarge")
    windows.expect_errors("Failed to load resource: the server responded with a status of 4")
    save()
    page.reload()
    press(live(page), "Start session")

    page.wait_for_url("**/ui/sessions/*")
    session = site.client("operator").get(f"/sessions/{page.url.rpartition('/')[2]}").json()
    assert session["inputs"] == {"task": "A long task.", "size": "large"}
    expect(visit(page, "/ui/workflows/fragile").get_by_label("task")).to_have_value("")


@pytest.mark.parametrize("lines_before", [0, 60])
def test_on_a_phone_approve_is_never_in_view_before_the_end_of_the_command(
    windows, site, scripted, lines_before
):
    command = "echo filler\n" * lines_before + "sudo rm -rf /no/such/folder"
    request = pending_request(site, scripted, call("shell", command=command))
    page = opened(windows, site, f"/ui/inbox/{request['id']}")

    in_view = page.evaluate("""() => Array.from({ length: 80 }, (_, step) => {
        scrollTo(0, step * 20);
        const [end, approve] = ["#preview .listing > :last-child", "#approve"].map((selector) =>
            document.querySelector(selector).getBoundingClientRect());
        return approve.top < innerHeight && (end.bottom <= approve.top ? "after" : "before");
    })""")

    assert "before" not in in_view
    assert (in_view[0], in_view[-1]) == (False if lines_before else "after", "after")
