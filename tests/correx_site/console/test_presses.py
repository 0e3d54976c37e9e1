"""On a phone: a press decides only what it was aimed at, drops no edit, and starts one session."""

import pytest
from playwright.sync_api import expect

from tests.correx_site.console import scene as scenes
from tests.correx_site.console.test_in_chromium import button, decide, live, pending_request, visit
from tests.support.browser import PHONE, aside
from tests.support.model import ScriptedModel, call, say
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import save_workflow


@pytest.fixture(scope="module")
def scripted():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def site(shared_home, scripted):
    aside(lambda: scenes.build(shared_home, scripted))
    scripted.respond_with(lambda request: say("Done."))
    with Server(shared_home) as running:
        yield running


def phone(windows, site, **options):
    return windows.open(site, "approver-1", "approver", "operator", device=PHONE, **options)


def slow_down_animations(page):
    """A second then lasts for minutes, so a tap that a busy machine delays is still a double tap's second."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Animation.enable")
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0.002})
    return lambda: devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})


def tap_on(page, target):
    """Tap where it is at once, as a finger that is already on its way does. It gives the forms sent."""
    box = target.bounding_box()
    page.evaluate("""() => {
        window.sent = [];
        window.stop = (event) => { event.preventDefault(); sent.push(event.submitter.textContent); };
        addEventListener("submit", window.stop);
    }""")
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.evaluate("removeEventListener('submit', window.stop), sent")


def settle(page):
    page.evaluate("Promise.allSettled(document.getAnimations().map((it) => it.finished)).then(() => {})")


def writing(site, scripted, path, content="50\n"):
    return pending_request(site, scripted, call("write_file", path=path, content=content))


def now(site, request):
    return site.client("operator").get(f"/approvals/{request['id']}").json()


def test_a_tap_that_was_aimed_at_the_page_before_decides_nothing(windows, site, scripted):
    request = pending_request(site, scripted, call("shell", command="touch unseen"))
    page = visit(phone(windows, site, reduced_motion="reduce"), "/ui/inbox")
    back_to_speed = slow_down_animations(page)

    page.get_by_role("link", name="touch unseen").tap()
    approve = button(live(page), "Approve and run")

    assert [tap_on(page, target) for target in (approve, page.locator("#reject"))] == [[], []]
    assert approve.evaluate("(it) => it.getAnimations()[0].effect.getTiming().duration") > 600
    back_to_speed()
    approve.tap()
    expect(page.locator("#settled")).to_contain_text("Approved by approver-1")
    assert now(site, request)["status"] == "approved"


def test_a_button_that_looks_ready_takes_the_tap(windows, site, scripted):
    request = writing(site, scripted, "amount.txt")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    approve = page.locator("#approve")
    settle(page)

    # In the last milliseconds of the wait, which is when someone who waits for it presses.
    looks_ready = approve.evaluate("""(it) => {
        Object.assign(it.getAnimations()[0], { playbackRate: 0.00001, currentTime: 799 });
        return getComputedStyle(it).pointerEvents !== "none";
    }""")

    assert (looks_ready, tap_on(page, approve)) == (True, ["Approve and write"])


def test_a_double_tap_on_a_vote_does_not_reject(windows, site, scripted):
    request = writing(site, scripted, "deploy/web.yaml")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    settle(page)
    slow_down_animations(page)

    page.locator("#approve").tap()
    expect(page.get_by_text("Your vote is in")).to_be_visible()

    assert tap_on(page, page.locator("#reject")) == []
    assert now(site, request)["status"] == "pending"


def test_a_button_that_an_update_moves_or_renames_waits_again(windows, site, scripted):
    request = writing(site, scripted, "deploy/api.yaml")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    settle(page)
    assert tap_on(page, page.locator("#approve")) != []
    slow_down_animations(page)

    decide(site, request)

    assert tap_on(page, button(page, "Approve and write")) == []


@pytest.mark.parametrize("fold", ["Edit before approving", "Always allow this exact call"])
def test_a_double_tap_on_a_preview_button_approves_nothing(windows, site, scripted, fold):
    request = writing(site, scripted, "amount.txt")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    page.get_by_text(fold).tap()
    if fold.startswith("Edit"):
        page.get_by_label("content", exact=True).fill("5\n")
    settle(page)
    slow_down_animations(page)

    page.get_by_role("button", name="Preview the").tap()
    page.locator("#editing, #grant").wait_for()

    assert tap_on(page, page.locator("#approve")) == []
    assert now(site, request)["status"] == "pending"


@pytest.mark.parametrize("has_script", [True, False])
def test_an_edit_whose_fold_was_closed_is_previewed_and_then_is_what_runs(
    windows, site, scripted, has_script
):
    request = writing(site, scripted, "amount.txt")
    page = phone(windows, site, java_script_enabled=has_script)
    page.goto(f"/ui/inbox/{request['id']}")

    for fold, amount in (("Edit before approving", "6"), ("Edit it further", "5")):
        page.get_by_text(fold).tap()
        page.get_by_label("content", exact=True).fill(f"{amount}\n")
        page.get_by_text(fold).tap()
        expect(button(page, "Approve and write")).to_be_visible(visible=not has_script)
        page.locator("#verdict .primary:visible").first.tap()
        expect(page.locator(".listing .added")).to_have_text(f"+{amount}")
        assert now(site, request)["status"] == "pending"
    button(page, "Approve and write").tap()

    expect(page.locator("#settled")).to_contain_text("Approved by approver-1")
    assert now(site, request)["arguments"]["content"] == "5\n"


def test_what_is_typed_before_the_scripts_arrive_is_not_replaced_by_an_older_draft(windows, site, scripted):
    request = writing(site, scripted, "amount.txt")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    page.get_by_label("Comment").fill("Older")
    held = []
    page.route("**/drafts*.js", lambda route: held.append(route), times=1)

    page.reload(wait_until="commit")
    page.get_by_label("Comment").fill("Newer")
    wait_until(lambda: page.evaluate("true") and held)[0].continue_()

    expect(live(page).get_by_label("Comment")).to_have_value("Newer")
    page.reload()
    expect(live(page).get_by_label("Comment")).to_have_value("Newer")


def test_an_edit_outlasts_a_refusal_and_the_other_fold_until_it_is_discarded(windows, site, scripted):
    request = writing(site, scripted, "amount.txt")
    page = visit(phone(windows, site), f"/ui/inbox/{request['id']}")
    page.get_by_text("Edit before approving").tap()
    page.get_by_label("path", exact=True).fill("/outside/the/workspace")
    button(page, "Preview the edit").tap()
    expect(page.locator(".notice.bad")).to_be_visible()
    windows.expect_errors("Failed to load resource: the server responded with a status of 4")

    page.get_by_text("Always allow this exact call").tap()

    # A list is waited for. One text fails at once on a page that has no styles yet, where all buttons show.
    expect(page.locator("#verdict .primary:visible")).to_have_text(["Preview the edit"])
    page.get_by_role("link", name="discard it").tap()
    expect(page.locator("#verdict .primary:visible")).to_have_text(["Approve and write"])


def test_pressing_start_again_during_a_slow_reply_starts_nothing_more(windows, site):
    save_workflow(site.home, '[stages.only]\nkind = "set"', id="once")
    page = visit(phone(windows, site), "/ui/workflows/once")
    # The server gets the form and the page stays, as it does while a reply is on its way.
    page.evaluate("""addEventListener("submit", (event) => {
        event.preventDefault();
        fetch("", { method: "POST", body: new URLSearchParams(new FormData(event.target)) });
    }, { once: true, capture: true }), addEventListener("submit", (event) => {
        if (event.defaultPrevented) event.stopImmediatePropagation();
    }, { once: true, capture: true })""")
    button(page, "Start session").tap()
    expect(page.locator("#recent li")).to_have_count(1)

    button(page, "Start session").tap()

    page.wait_for_url("**/ui/sessions/*")
    assert len(site.client("operator").get("/sessions?workflow_id=once").json()["results"]) == 1
    page.go_back()
    button(live(page), "Start session").tap()
    page.wait_for_url("**/ui/sessions/*")
    assert len(site.client("operator").get("/sessions?workflow_id=once").json()["results"]) == 2
