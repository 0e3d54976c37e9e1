"""Starting and steering sessions from the pages, and pages of unusual sessions."""

import re
import tomllib

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from correx_site.console.sessions import event_window
from events_app import selectors, store
from events_app.common.actors import SYSTEM, local_principal
from events_app.encoding import Encoded
from events_app.payloads import Payload
from events_app.payloads.chat import MessageAnswered
from sessions_app.inference import registry
from sessions_app.models import Session
from tests.correx_site.console import scene as scenes
from tests.support import accounts, manual
from tests.support.model import call, fail, say
from tests.support.pages import buttons_of, press, text_of
from tests.support.sessions import Hosted, save_workflow, start


@pytest.fixture
def operator(home, model):
    home.write("config.toml", model.config() + '[tools]\nsandbox = "off"\n')
    scenes.save_workflows(home)
    return accounts.signed_in("operator", "operator")


def test_the_start_form_gives_each_input_its_type_and_starts_one_session_however_often_it_is_sent(operator):
    form = operator.get("/ui/workflows/release")
    typed = {"field.version": "3.0\nfinal", "field.replicas": " 5 ", "field.announce": "true"}

    pages = [press(form, "Start session", typed) for _ in range(2)]

    session = Hosted(Session.objects.get().id)
    assert [page.wsgi_request.path for page in pages] == [f"/ui/sessions/{session.id}"] * 2
    inputs = {"version": "3.0\nfinal", "replicas": 5, "channel": "beta", "announce": True}
    assert session.payloads("session.started")[0].inputs == inputs


@pytest.mark.parametrize("replicas", ["0", "three", "1.5"])
def test_a_refused_start_names_the_input_and_keeps_what_was_typed(operator, replicas):
    typed = {"field.version": "9.9", "field.replicas": replicas}

    refused = press(operator.get("/ui/workflows/release"), "Start session", typed)

    assert (refused.status_code, Session.objects.count()) == (400, 0)
    assert "replicas:" in refused.context["problem"]
    assert "\n9.9</textarea>" in refused.text


def test_a_failed_session_shows_its_attribution_and_causes_and_can_be_resumed(operator, home, model):
    save_workflow(
        home, '[stages.a]\nkind = "agent"\nprompt = "Go."\nretry = { attempts = 2, backoff = "0.01s" }'
    )
    model.script(fail(500, message="Overloaded."), fail(401, message="Bad key."), say("Done."))
    session = start().run()

    page = operator.get(f"/ui/sessions/{session.id}")
    assert "Provider unauthorizedattributed to: provider" in text_of(page)
    assert re.search(r"Earlier causes Provider error at a \(provider\): .*Overloaded", text_of(page))
    press(page, "Resume from the failed stage")

    assert session.run().row.status == "completed"


def test_only_an_operator_steers_and_cancels(operator):
    session = start("release").run()
    path, approver = f"/ui/sessions/{session.id}", accounts.signed_in("approver-1", "approver")

    for form in ({"do": "cancel"}, {"do": "resume"}, {"do": "send", "text": "Stop."}):
        assert approver.post(path, form).status_code == 403
    assert approver.post("/ui/workflows/release").status_code == 403
    assert operator.post(path, {"do": "explode"}).status_code == 400
    page = press(operator.get(path), "Send", {"text": "Be <b>brief</b>."})
    assert "operator wrote" in text_of(page)
    assert "Be &lt;b&gt;brief" in page.text

    assert "Cancelled by operator" in text_of(press(page, "Cancel session"))


def test_a_guided_session_shows_its_activities_and_its_checkpoint_is_answered_in_the_inbox(operator, home):
    agent = scenes.at_a_checkpoint(home)

    page = operator.get(f"/ui/sessions/{agent.status['session_id']}")
    assert re.search(r"Activity plan.*approachtwo small commits.*Reached a checkpoint", text_of(page))
    assert 'class="edge taken" data-from="plan" data-to="build"' in page.text
    assert f"Index{agent.index}" in text_of(page)
    assert "Send" not in buttons_of(page)
    request = accounts.signed_in("approver-1", "approver").get(page.context["requests"][0].approval.url)
    press(request, "Send this choice", {"option": "yes"})

    assert "Approved by approver-1 yes" in text_of(operator.get(page.wsgi_request.path))


def test_a_parent_names_its_first_requests_and_counts_the_rest(operator, home):
    stage = '[stages.a]\nkind = "workflow"\nworkflow = "release"\nfor_each = "[1, 2, 3, 4]"'
    save_workflow(home, stage)

    shown = text_of(operator.get(f"/ui/sessions/{start().run().id}"))

    assert shown.count("A child waits for a decision") == 3
    assert "And 1 more, in the inbox." in shown


def test_a_write_that_needed_no_approval_still_shows_what_changed(operator, home, model):
    home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"\n')
    model.respond_with(lambda request: say("Done."))
    session = scenes.agent_session(model, call("write_file", path="a.txt", content="line\n" * 500))

    page = operator.get(f"/ui/sessions/{session.id}")

    assert "allowed by a rule" in text_of(page)
    assert page.text.count("<span>+line</span>") == 40
    [whole] = re.findall(r'href="([^"]+)">Show all of it', page.text)
    assert operator.get(whole).text.count("<span>+line</span>") == 500


def test_with_no_provider_the_pages_say_how_to_add_one_and_what_they_say_works(operator, home):
    home.write("config.toml", "")
    failed = start("assist").run()

    for path in ("/ui/", "/ui/workflows", "/ui/workflows/assist", f"/ui/sessions/{failed.id}"):
        page = operator.get(path)
        assert "No model is configured" in text_of(page)
    assert "No model is configured" not in text_of(operator.get("/ui/workflows/release"))
    [example] = re.findall(r'<pre class="snippet">(\[providers.*?)</pre>', page.text, re.DOTALL)
    home.write("config.toml", example)

    assert registry.names() == tuple(tomllib.loads(example)["providers"])
    assert "No model is configured" not in text_of(operator.get("/ui/workflows"))


def test_a_faulty_config_is_named_and_breaks_no_page(home):
    scenes.save_workflows(home)
    home.write("config.toml", "[providers.local]\nkind = 3\n")
    client = accounts.signed_in("operator", "operator")

    assert "providers.local.kind" in text_of(client.get("/ui/"))
    assert client.get("/ui/workflows").status_code == 200
    assert press(client.get("/ui/workflows/release"), "Start session").status_code == 400


def test_events_from_a_newer_release_are_shown_raw_and_marked(operator):
    class Newer(Payload, name=None):
        type_name = "telescope.aimed"

    class Changed(Payload, name=None):
        type_name = "context.compacted"

    session = start("release").run()
    newer = [Encoded(Newer(), '{"target":"<Vega>"}', {}), Encoded(Changed(), '{"method":"dreaming"}', {})]
    store.append(session.id, newer, actor=SYSTEM, after=None)

    shown = text_of(operator.get(f"/ui/sessions/{session.id}"))

    assert re.search(r"Event from a newer release telescope.aimed.*target<Vega>", shown)
    assert re.search(r"Event from a newer release context.compacted.*methoddreaming", shown)


def test_a_long_timeline_is_paged_without_gaps_and_costs_no_more_queries(operator):
    session = start("release").run()

    def grow_and_open(count):
        store.append(session.id, [MessageAnswered(text="Yes.")] * count, actor=SYSTEM, after=None)
        with CaptureQueriesContext(connection) as made:
            page = operator.get(f"/ui/sessions/{session.id}?all=1")
        assert event_window.STEP < len(page.context["entries"]) <= 2 * event_window.STEP
        return len(made)

    assert grow_and_open(250) == grow_and_open(9_800)
    stream = selectors.stream(local_principal(), session.id)
    window, seen = event_window.window(stream), []
    while window.after:
        seen[:0] = [event.sequence for event in window.events]
        window = event_window.window(stream, window.after)
    assert [event.sequence for event in window.events] + seen == list(range(1, window.total + 1))
    assert event_window.window(stream, window.later).after == window.until


def test_each_address_in_the_manual_is_a_page(operator):
    pages = "".join(page.read_text() for page in manual.HAND_WRITTEN)
    addresses = set(re.findall(r"`(/ui/[\w-]*)`", pages))

    assert len(addresses) > 5
    assert {operator.get(address).status_code for address in addresses} == {200}


def test_search_and_charts_work_on_postgresql_too(postgres_home, model):
    scene = scenes.build(postgres_home, model)
    client = accounts.signed_in("admin", "admin")

    assert {client.get(path).status_code for path in scenes.pages(scene).values()} == {200}
    assert "Spend $0.0147" in text_of(client.get("/ui/"))
    for search, found in [(str(scene.failed.id)[:13], [scene.failed.id]), ("\0", [])]:
        assert [row.id for row in client.get("/ui/sessions", {"q": search}).context["sessions"]] == found
