"""The console in a real browser, against a real server."""

import os
import re
import signal
import threading

import pytest
from playwright.sync_api import expect

from tests.correx_site.console import scene as scenes
from tests.support.browser import DESKTOP, PHONE, aside, overflows, serious_findings
from tests.support.homes import Home
from tests.support.model import ScriptedModel, call, calls, say
from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.sessions import save_workflow

DISCONNECTED = ("WebSocket connection to", "Failed to load resource: net::")
# The rules of axe-core that a theme, or what a narrow screen hides or scrolls, can break.
RULES_ON_LOOKS = ["color-contrast", "link-in-text-block", "link-name", "scrollable-region-focusable"]


@pytest.fixture(scope="module")
def scripted():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def pages(shared_home, scripted):
    return aside(lambda: scenes.pages(scenes.build(shared_home, scripted)))


@pytest.fixture(scope="module")
def site(shared_home, scripted, pages):
    scripted.respond_with(lambda request: say("Done."))
    with Server(shared_home) as running:
        yield running


def live(page):
    page.locator("body[data-connection=live]").wait_for()
    return page


def visit(page, path):
    page.goto(path)
    return live(page)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def pending_request(site, scripted, reply):
    """The request that an agent makes with this reply, as REST gives it."""
    scripted.script(reply)
    api = site.client("operator")
    session_id = api.post("/sessions", json={"workflow_id": "assist"}).json()["id"]
    return wait_until(lambda: api.get("/approvals", params={"session_id": session_id}).json()["results"])[0]


def decide(site, request, **decision):
    body = {"decision": "approve", "digest": request["digest"], **decision}
    reply = site.client("approver-2", "approver").post(f"/approvals/{request['id']}/decision", json=body)
    return reply.raise_for_status().json()


@pytest.mark.timeout(400)
def test_from_the_printed_password_to_a_written_file_and_every_step_in_the_admin(windows, tmp_path, model):
    home = Home(tmp_path)
    with Server(home) as server:
        page = windows.open(server)
        page.goto("/")
        assert serious_findings(page) == []
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(re.search(r"password, shown only this once: (\S+)", server.log)[1])
        button(page, "Sign in").click()
        expect(page.get_by_text("No model is configured")).to_be_visible()
        assert serious_findings(page) == []

        home.write("config.toml", (home.config_dir / "config.toml").read_text() + model.config())
        stage = '[stages.write]\nkind = "agent"\nprompt = "{{ inputs.task }}"\ntools = ["write_file"]'
        save_workflow(home, stage, id="notes", top='inputs.task = { type = "string" }')
        model.script(
            calls(call("write_file", path="hello.txt", content="Hello, world.\n"), text="I will write it."),
            say("The file is written."),
        )
        inbox = visit(page.context.new_page(), "/ui/inbox")
        expect(inbox.get_by_text("Nothing is waiting")).to_be_visible()
        inbox.evaluate("window.neverReloaded = true")
        page.get_by_role("link", name="Workflows", exact=True).click()
        page.get_by_role("link", name=re.compile("^notes")).click()
        page.get_by_label("task").fill("Greet the world.")
        button(page, "Start session").click()

        expect(page.get_by_text("Waiting for a decision:")).to_be_visible()
        written = tmp_path / page.locator("#workspace").inner_text() / "hello.txt"
        row = inbox.get_by_role("link", name="Create hello.txt")
        expect(row).to_be_visible()
        assert inbox.evaluate("window.neverReloaded")
        row.click()
        expect(inbox.locator(".listing .added")).to_have_text("+Hello, world.")
        assert not written.exists()
        button(inbox, "Approve and write").click()

        expect(inbox.get_by_text("Approved by admin. It worked.")).to_be_visible()
        expect(page.locator("#status")).to_have_text("Completed")
        expect(page.locator("#timeline")).to_contain_text("The file is written.")
        assert written.read_text() == "Hello, world.\n"
        events = page.request.get(f"/sessions/{page.url.rpartition('/')[2]}/events").json()["results"]
        page.get_by_role("link", name="Audit record").click()
        expect(page.get_by_role("heading", name="Session of notes")).to_be_visible()
        record = page.locator("#content-main").inner_text()
        steps = [event["type"] for event in events]
        assert {"inference.completed", "approval.voted", "tool.completed", "session.completed"} < set(steps)
        assert re.search(".*".join(map(re.escape, steps)), record, re.DOTALL)
        inbox.close()


@pytest.mark.timeout(400)
def test_every_page_fits_a_desktop_and_a_phone_and_has_no_serious_accessibility_finding(windows, site, pages):
    page = windows.open(site, "admin", "admin", reduced_motion="reduce")

    faults = {}
    for name, path in pages.items():
        visit(page, path).evaluate(
            "document.querySelectorAll('main details').forEach((fold) => fold.open = true)"
        )
        for device, theme, rules in [(DESKTOP, "light", None), (PHONE, "dark", RULES_ON_LOOKS)]:
            page.set_viewport_size(device["viewport"])
            page.emulate_media(color_scheme=theme)
            if found := serious_findings(page, rules) or overflows(page):
                faults[name, theme] = found

    assert faults == {}


def test_a_long_hostile_command_is_all_readable_on_a_phone_and_inert(windows, site, scripted):
    lines = [f"echo line {number}" for number in range(1, 201)]
    lines[1] = "echo '<img src=x onerror=alert(1)><script>window.ran = true</script></div>'"
    lines[2] = "echo '\x1b[2K\x1b[31mred\r'"
    lines[3] = "echo 'safe\u202etxt.exe\u200f\u200b' \u05d0\u05d1 1 2"
    lines[4] = "echo" + " " * 400 + "far-to-the-right"
    lines[5] = "echo " + "x" * 600
    request = pending_request(site, scripted, calls(call("shell", command="\n".join(lines)), text=lines[1]))
    page = windows.open(site, "approver-1", "approver", device=PHONE)

    visit(page, f"/ui/inbox/{request['id']}")

    shown = page.locator("#preview .listing > div")
    lines[2] = "echo '⟨U+001B⟩[2K⟨U+001B⟩[31mred⟨U+000D⟩'"
    lines[3] = "echo 'safe⟨U+202E⟩txt.exe⟨U+200F⟩⟨U+200B⟩' \u05d0\u05d1 1 2"
    assert shown.all_text_contents() == lines
    boxes = shown.evaluate_all("""(lines) => lines.map((line) => {
        const text = new Range();
        text.selectNodeContents(line);
        return text.getBoundingClientRect();
    })""")
    assert all(box["left"] >= 0 and box["right"] <= 375 and box["height"] > 10 for box in boxes)
    places = (
        shown.nth(3)
        .locator("span")
        .evaluate("""({ lastChild: text }) => [3, 1].map((fromEnd) => {
        const one = new Range();
        one.setStart(text, text.length - fromEnd);
        one.setEnd(text, text.length - fromEnd + 1);
        return one.getBoundingClientRect();
    })""")
    )
    assert (places[0]["y"], places[0]["x"]) < (places[1]["y"], places[1]["x"])
    assert page.locator("#live img, #live script").count() == 0
    assert not page.evaluate("window.ran")
    assert not overflows(page)
    shown.last.scroll_into_view_if_needed()
    approve = button(page, "Approve and run").bounding_box()
    assert approve["height"] >= 44
    assert 740 * 2 / 3 < approve["y"] < 740 - approve["height"]
    assert shown.last.bounding_box()["y"] < approve["y"]
    for path in ("/ui/inbox", f"/ui/sessions/{request['session_id']}"):
        assert not overflows(visit(page, path))
        assert page.locator("#live img, #live script").count() == 0


def test_a_request_is_found_and_rejected_by_keyboard_alone(windows, site, scripted):
    request = pending_request(site, scripted, call("shell", command="make clean"))
    page = visit(windows.open(site, "approver-1", "approver"), "/ui/")

    page.keyboard.type("gi")
    page.wait_for_url("**/ui/inbox")
    page.keyboard.type("j" * 30)
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{request['id']}")
    page.keyboard.type("cjust run make, again")
    page.keyboard.press("Escape")
    page.keyboard.type("r")
    page.keyboard.press("Enter")

    expect(page.locator("#settled")).to_contain_text(
        re.compile(r"Rejected by approver-1\.\s+just run make, again")
    )
    live(page).keyboard.type("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_enter_on_an_option_decides_nothing(windows, site, pages):
    page = visit(windows.open(site, "approver-1", "approver"), pages["options"])

    page.get_by_label("Staging only").press("Space")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    button(page, "Approve and continue").click()

    expect(page.locator("#settled")).to_contain_text("Chosen: Every region.")


def test_someone_elses_edit_is_announced_not_swapped_in_and_nothing_typed_is_lost(windows, site, scripted):
    request = pending_request(
        site, scripted, call("write_file", path="deploy/web.yaml", content="replicas: 2\n")
    )
    page = visit(windows.open(site, "approver-1", "approver"), f"/ui/inbox/{request['id']}")
    page.get_by_label("Comment").fill("Two is")

    decide(site, request)
    expect(page.get_by_text("1 of 2 approvals")).to_be_visible()
    page.keyboard.type(" enough.")
    edited = decide(site, request, arguments={"path": "deploy/web.yaml", "content": "replicas: 200\n"})

    expect(page.get_by_text("This request was changed while you were reading it.")).to_be_visible()
    expect(page.locator(".listing .added")).to_have_text("+replicas: 2")
    expect(button(page, "Approve and write")).to_be_disabled()
    button(page, "Show the new version").click()
    expect(page.locator(".listing .added")).to_have_text("+replicas: 200")
    expect(page.get_by_label("Comment")).to_have_value("Two is enough.")
    expect(button(page, "Approve and write")).to_be_enabled()

    decide(site, edited, decision="reject")
    expect(page.locator("#settled")).to_contain_text("Rejected by approver-2.")
    expect(page.locator("#rescued")).to_contain_text("Two is enough.")


def test_ones_own_edit_stays_on_screen_while_the_page_refreshes_and_is_what_runs(windows, site, scripted):
    request = pending_request(site, scripted, call("shell", command="echo one\necho two"))
    page = visit(windows.open(site, "approver-1", "approver"), f"/ui/inbox/{request['id']}")

    page.get_by_label("Comment").fill("Not two.")
    page.get_by_text("Edit before approving").click()
    page.get_by_label("command", exact=True).fill("echo one\necho three")
    expect(button(page, "Approve and run")).to_be_hidden()
    button(page, "Preview the edit").click()
    expect(page.get_by_text("This is your edit")).to_be_visible()
    waiting = int(page.locator(".count").inner_text().split()[0])
    aside(scenes.ask_from_outside)
    expect(page.locator(".count")).to_have_text(f"{waiting + 1} waiting")
    expect(page.locator("#preview")).to_contain_text("echo three")
    button(page, "Approve and run").dblclick()

    expect(page.locator("#settled")).to_contain_text("Not two.")
    page.get_by_role("link", name="See the result").click()
    expect(page.locator(".timeline pre")).to_have_js_property("textContent", "one\nthree\n")


def test_a_grant_is_previewed_before_the_button_that_saves_it_appears(windows, site, scripted):
    request = pending_request(site, scripted, call("shell", command="uname"))
    page = visit(windows.open(site, "approver-1", "approver", device=PHONE), f"/ui/inbox/{request['id']}")

    page.get_by_label("Comment").fill("It only reads.")
    page.get_by_text("Always allow this exact call").tap()
    page.get_by_label("For how long").select_option("8 hours")
    expect(button(page, "Approve and run")).to_be_hidden()
    button(page, "Preview the grant").tap()
    expect(page.locator("#grant")).to_contain_text(f"in session {request['session_id']}")
    button(live(page), "Approve and save the grant").tap()

    expect(page.locator("#settled")).to_contain_text(re.compile(r"It worked\..*It only reads\.", re.DOTALL))
    page.get_by_role("link", name="See the grant").tap()
    expect(page.locator("#status")).to_have_text("Ended with its session")


def test_an_open_request_follows_the_call_that_someone_else_approved(windows, site, scripted, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    request = pending_request(site, scripted, call("shell", command=f"cat {gate}"))
    page = windows.open(site, "auditor", "auditor")
    # With no poll, only an event can bring the page up to date.
    page.add_init_script("window.setInterval = () => {}")
    visit(page, f"/ui/inbox/{request['id']}")

    decide(site, request)
    expect(page.locator("#settled")).to_contain_text("Running.")
    gate.write_text("Go on.")

    expect(page.locator("#settled")).to_contain_text("It worked.")


def test_a_page_whose_workflow_is_removed_says_so_and_not_that_it_is_offline(windows, site):
    save_workflow(site.home, '[stages.only]\nkind = "set"', id="passing")
    page = visit(windows.open(site, "operator", "operator"), "/ui/workflows/passing")

    (site.home.config_dir / "workflows/passing.toml").unlink()
    aside(scenes.ask_from_outside)

    expect(page.get_by_role("alert")).to_have_text("What this page shows has been removed.")
    expect(page.locator("#connection")).to_have_text("Live")
    windows.expect_errors("Failed to load resource: the server responded with a status of 404")


def test_model_text_appears_as_it_is_written_and_a_message_is_sent_in_place(windows, site, scripted):
    go = threading.Event()
    scripted.script(say("Let me ", "<b>think</b>\u202e").but(after=go, ending="hang"))
    session_id = site.client("operator").post("/sessions", json={"workflow_id": "assist"}).json()["id"]
    page = windows.open(site, "operator")
    with page.expect_websocket(lambda socket: session_id in socket.url) as opened:
        page.goto(f"/ui/sessions/{session_id}")
    opened.value.wait_for_event("framereceived")
    page.evaluate("window.neverReloaded = true")

    go.set()
    expect(page.locator("#draft")).to_have_text("Let me <b>think</b>⟨U+202E⟩")
    page.get_by_label("Message").fill("Hurry up.")
    page.keyboard.press("Enter")

    expect(page.locator("#timeline")).to_contain_text("Hurry up.")
    expect(page.get_by_label("Message")).to_have_value("")
    assert page.evaluate("window.neverReloaded")
    questions = []
    page.once("dialog", lambda question: (questions.append(question), question.accept()))

    # A press is ignored if the page refreshes under it, so it is made until the question appears.
    def is_asked():
        button(page, "Cancel session").click()
        return questions

    wait_until(is_asked)
    expect(page.locator("#status")).to_have_text("Cancelled")


def test_the_chosen_theme_lasts_and_an_ended_sign_in_is_announced(windows, site):
    page = visit(windows.open(site, "auditor", "auditor", color_scheme="light"), "/ui/sessions")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator(".account summary").click()
    button(page, "Switch theme").click()
    other = visit(page.context.new_page(), "/ui/grants")
    assert other.evaluate("getComputedStyle(document.body).backgroundColor") != light

    button(page, "Sign out").click()
    aside(scenes.ask_from_outside)

    expect(other.get_by_text("You are signed out")).to_be_visible()
    windows.expect_errors(*DISCONNECTED)


def test_a_connection_that_goes_silent_without_closing_counts_as_offline(windows, site):
    page = windows.open(site, "approver-1", "approver")
    page.clock.install()
    visit(page, "/ui/inbox")

    site.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.run_for(25_000)
        assert page.locator("#connection").inner_text() == "Offline"
    finally:
        site.process.send_signal(signal.SIGCONT)

    expect(page.locator("#connection")).to_have_text("Live")
    windows.expect_errors(*DISCONNECTED)


def test_an_open_page_says_that_the_server_is_gone_and_catches_up_by_cursor_when_it_is_back(
    windows, site, pages
):
    inbox = windows.open(site, "approver-1", "approver")
    sockets = []
    inbox.on("websocket", lambda socket: sockets.append(socket.url))
    visit(inbox, "/ui/inbox").evaluate("window.neverReloaded = true")
    request = visit(inbox.context.new_page(), pages["outside"])
    request.get_by_label("Comment").fill("Half a thou")

    site.kill()
    expect(inbox.get_by_role("alert")).to_contain_text("Offline.")
    expect(button(request, "Approve, let it proceed")).to_be_disabled()
    assert serious_findings(inbox) == []
    aside(lambda: scenes.ask_from_outside("Asked while the server was away"))
    site.start()

    expect(inbox.get_by_text("Asked while the server was away")).to_be_visible()
    expect(inbox.locator("#connection")).to_have_text("Live")
    assert inbox.evaluate("window.neverReloaded")
    assert len(sockets) > 1
    assert all("lastEventId=" in url for url in sockets)
    expect(request.get_by_label("Comment")).to_have_value("Half a thou")
    button(request, "Approve, let it proceed").click()
    expect(request.locator("#settled")).to_contain_text("Half a thou")
    windows.expect_errors(*DISCONNECTED)
