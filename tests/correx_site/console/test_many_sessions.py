"""An operator among many sessions: telling them apart, finding one, and reading what came of it."""

import re
from copy import copy
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals_app.models import Approval
from approvals_app.services import expire_due
from correx_site.console.sessions import listing
from events_app.audit import verify_database
from events_app.selectors import FEW
from sessions_app.inference import registry
from sessions_app.models import Caption, Session
from tests.correx_site.console import scene as scenes
from tests.sessions_app.erasure.marked import erase
from tests.sessions_app.governed.asking import Agent
from tests.support import accounts
from tests.support.model import call, fail, say
from tests.support.pages import buttons_of, press, text_of
from tests.support.sessions import save_workflow, start

SUM = """
    [stages.add]
    kind = "set"
    values = { total = "40 + 2" }
    next = "end"

    [stages.end]
    kind = "set"
"""
TASK = (
    'title = "Add it up"\ninputs.task = { type = "string" }\ninputs.order = { type = "integer", default = 7 }'
)
GATE = """
    [stages.review]
    kind = "approval"
    message = "Go on?"
    timeout = "1h"
    on_reject = "record"
    on_expire = "record"
    next = "record"

    [stages.record]
    kind = "set"
"""


@pytest.fixture
def operator(home, model):
    home.write("config.toml", model.config() + '[tools]\nsandbox = "off"\n')
    scenes.save_workflows(home)
    save_workflow(home, SUM, id="sum", top=TASK)
    return accounts.signed_in("operator", "operator", "approver")


def found(client, **query):
    return [row.id for row in client.get("/ui/sessions", query).context["sessions"]]


def page_of(client, session):
    return client.get(f"/ui/sessions/{session.id}")


def seen_by_approver(session):
    page = accounts.signed_in("approver-1", "approver").get(f"/ui/inbox/{session.requests()[0].approval_id}")
    return text_of(page).rpartition("Next for you")[2]


def test_rows_show_the_title_and_the_task_and_search_finds_both_until_they_are_erased(any_home):
    save_workflow(any_home, SUM, id="sum", top=TASK)
    operator = accounts.signed_in("operator", "operator")
    refund = start("sum", task="Refund the ÄRGER\nof Ørsted\0", order=104277).run()
    long = start("sum", task="Read this. " * 150 + "zebra")

    assert re.search(r"Add it up \w{8} Refund the ÄRGER of Ørsted", text_of(operator.get("/ui/sessions")))
    for words in ("refund", "ärger ØRSTED", "a\u0308rger", "104277", "ADD refund", str(refund.id)[:8]):
        assert found(operator, q=words) == [refund.id], words
    assert found(operator, q="zebra") == [long.id]
    assert found(operator, q="add it up") == [long.id, refund.id]
    assert found(operator, q="task") == found(operator, q="refund zebra") == []

    erase(refund.id)
    assert found(operator, q="refund") == found(operator, q="104277") == []
    assert found(operator, q="add it up") == [long.id, refund.id]
    before = list(Caption.objects.order_by("pk").values())
    Caption.objects.all().delete()
    verify_database.rebuild()
    assert list(Caption.objects.order_by("pk").values()) == before


def test_the_list_is_narrowed_by_kind_and_names_an_outside_agents_run(operator):
    parent = start("release-all").run()
    Agent(person="operator", session="nightly-cleanup").bash("ls")

    [governed] = found(operator, kind="governed")
    assert found(operator, q="nightly") == found(operator, q="dev/shop") == [governed]
    assert found(operator, kind="top") == [governed, parent.id]
    assert len(found(operator, kind="hosted")) == 3
    assert operator.get("/ui/sessions", {"kind": "odd"}).status_code == 400


def test_a_search_of_a_long_list_goes_on_where_it_stopped(operator):
    oldest, newest = (start("sum", task="rare") for _ in range(2))
    row, first = newest.row, newest.row.started_event_id + 1
    Session.objects.filter(id=newest.id).update(started_event_id=first + listing.MOST_SEARCHED)
    between = [copy(row) for _ in range(listing.MOST_SEARCHED - 1)]
    for place, each in enumerate(between):
        each.id, each.started_event_id = uuid4(), first + place
    Session.objects.bulk_create(between)

    pages = [operator.get("/ui/sessions", {"q": "rare"})]
    while older := pages[-1].context["older"]:
        assert "Search older sessions" in text_of(pages[-1])
        pages.append(operator.get("/ui/sessions", {"q": "rare", "after": older}))

    assert [[row.id for row in page.context["sessions"]] for page in pages] == [[newest.id], [oldest.id]]
    assert found(operator, q=str(oldest.id)[:8]) == found(operator, q=str(oldest.id).upper()) == [oldest.id]


def steps_for(browser, address):
    """What the page's queries make SQLite do, each step by its words in the plan."""
    with CaptureQueriesContext(connection) as queries:
        assert browser.get(address).status_code == 200
    with connection.cursor() as cursor:
        plans = [cursor.execute(f"EXPLAIN QUERY PLAN {query['sql']}").fetchall() for query in queries]
    return ["; ".join(step[-1] for step in plan) for plan in plans]


@pytest.mark.parametrize("address", ["/ui/", "/ui/sessions", "/ui/sessions?q=rare", "/sessions"])
def test_a_page_goes_through_the_sessions_once_for_someone_who_sees_few(operator, address):
    start("sum", task="rare")

    assert sum(plan.count("sessions_with_audience") for plan in steps_for(operator, address)) == 1


@pytest.mark.parametrize("role", ["operator", "approver"])
def test_no_page_reads_every_session_or_sorts_every_request_for_someone_who_sees_many(home, role):
    save_workflow(home, GATE)
    start().run().decide()
    for table, column in ((Session, "started_event_id"), (Approval, "requested_event_id")):
        row = table.objects.values().get()
        table.objects.bulk_create(table(**row | {"id": uuid4(), column: -1 - n}) for n in range(FEW))
    browser = accounts.signed_in("reader", role)

    for address in ("/ui/", "/approvals?limit=1"):
        wasteful = r"SCAN sessions(;|$)|approvals_by_.*TEMP B-TREE FOR ORDER BY"
        assert [plan for plan in steps_for(browser, address) if re.search(wasteful, plan)] == []


def test_a_session_that_waits_for_a_signal_names_it(operator, home):
    save_workflow(home, '[stages.hold]\nkind = "wait"\nsignal = "deployed"')
    session = start().run()

    assert "Waiting for the signal deployed" in text_of(page_of(operator, session))
    assert (
        operator.post(
            re.search(r"POST (/sessions/[^<]+)", page_of(operator, session).text)[1], {}, "application/json"
        ).status_code
        < 300
    )
    assert "Waiting for the signal" not in text_of(page_of(operator, session.run()))


def test_a_completed_session_shows_its_result(operator, model):
    model.script(say("It is **late**."))

    assert "Result add total42" in text_of(page_of(operator, start("sum", task="Add.").run()))
    answered = page_of(operator, start("assist").run()).text
    assert "<strong>late</strong>" in answered.partition('id="result"')[2].partition("</section>")[0]


def test_a_message_that_no_agent_can_read_says_so_and_reaches_the_approver(operator):
    session = start("release").run()
    assert "No agent will read it" in text_of(page_of(operator, session))

    sent = text_of(press(page_of(operator, session), "Send", {"text": "Stop! Do not <b>ship</b>"}))

    assert "operator wrote no agent will read it" in sent
    assert "told the agent" not in sent
    assert re.search(
        "operator wrote to this session [^:]* Stop! Do not <b>ship</b>", seen_by_approver(session)
    )
    session.decide(option="all").run()
    assert "operator wrote no agent read it" in text_of(page_of(operator, session))


def test_a_message_to_a_parent_reaches_whoever_decides_for_its_children(operator):
    parent = start("release-all").run().say("Hold every release.")

    assert "Hold every release." in seen_by_approver(parent.children[0])


def test_a_named_approver_outside_the_team_learns_of_a_message_and_cannot_read_it(operator, home):
    save_workflow(home, GATE.replace("timeout", 'approvers = ["leads"]\ntimeout'), top='team = "finance"')
    accounts.user("approver-1", "approver")
    accounts.join("approver-1", "leads")
    accounts.join("operator", "finance")
    session = start().run()
    assert "Someone wrote" not in seen_by_approver(session)

    session.say("The Falcon deal is off.")

    assert "Someone wrote to this session" in seen_by_approver(session)
    request = accounts.signed_in("approver-1").get(f"/ui/inbox/{session.requests()[0].approval_id}")
    assert "Falcon" not in request.text


def test_a_message_is_told_to_the_agent_only_once_the_agent_has_it(operator, model):
    model.script(call("shell", command="make"), call("shell", command="make test"))
    session = start("assist").run().say("Use tabs.")

    assert "operator wrote not read yet: the agent reads it" in text_of(page_of(operator, session))
    assert "Use tabs." in seen_by_approver(session)
    session.decide("reject").run()

    assert "operator told the agent read by the agent" in text_of(page_of(operator, session))
    assert "Use tabs." not in seen_by_approver(session)


def test_a_message_before_an_agent_stage_may_still_be_read(operator, home):
    save_workflow(home, GATE.replace('kind = "set"', 'kind = "agent"\nprompt = "Go"'))

    assert "only if the session reaches one" in text_of(page_of(operator, start().run().say("Be brief.")))


@pytest.mark.parametrize(
    ("answer", "label"), [("approve", ""), ("reject", ": rejected"), (None, ": expired")]
)
def test_the_graph_marks_only_the_route_that_was_taken(operator, home, answer, label):
    save_workflow(home, GATE)
    session = start().run()
    with time_machine.travel(datetime.now(UTC) + timedelta(hours=0 if answer else 2)):
        if answer:
            session.decide(answer)
        else:
            expire_due()
        session.run()

    def marked():
        return re.findall(r'class="edge taken"[^>]*><title>([^<]*)', page_of(operator, session).text)

    assert marked() == [f"review leads to record{label}."]
    erase(session.id)
    assert marked() == [f"review leads to record{label}."]


def test_a_provider_that_lists_models_and_refuses_calls_is_failing_until_one_works(operator, model):
    assert "Reachable" in text_of(operator.get("/ui/"))

    model.script(fail(403, message="No access for project Falcon."))
    start("assist").run()
    shown = text_of(operator.get("/ui/"))

    assert re.search(r"Its last call, at .* UTC, was refused for its key \(HTTP 403\)\. Failing", shown)
    assert "Falcon" not in shown
    assert [(each.healthy, each.last_call) for each in registry.health()] == [(False, "failed")]
    model.script(say("Done."))
    start("assist").run()
    assert "Its last call worked. Healthy" in text_of(operator.get("/ui/"))


def test_resume_is_offered_only_where_it_can_work(operator, home, model):
    resume = "Resume from the failed stage"
    save_workflow(home, '[stages.each]\nkind = "workflow"\nworkflow = "assist"', id="parent")
    save_workflow(home, '[stages.one]\nkind = "set"\nvalues = { n = "1 / 0" }', id="hopeless")
    model.script(fail(401))
    parent, hopeless = start("parent").run(), start("hopeless").run()

    child = page_of(operator, parent.children[0])
    assert resume not in buttons_of(child) + buttons_of(page_of(operator, hopeless))
    assert f"Resuming parent {str(parent.id)[:8]} resumes it too." in text_of(child)
    assert "could only fail the same way" in text_of(page_of(operator, hopeless))
    assert "Resumed by operator" in text_of(press(page_of(operator, parent), resume))


@pytest.mark.parametrize(
    ("workflow", "typed", "problem"),
    [
        ("sum", {"field.task": " \t\n\u00a0"}, "task: fill this in."),
        ("release", {"field.replicas": "three"}, "replicas: must be a whole number, such as 3."),
        ("release", {"field.replicas": "2.5"}, "replicas: must be a whole number."),
        ("release", {"field.replicas": "0"}, "replicas: must be at least 1."),
    ],
)
def test_a_start_form_is_refused_in_plain_words_and_keeps_what_was_typed(operator, workflow, typed, problem):
    page = press(operator.get(f"/ui/workflows/{workflow}"), "Start session", typed)

    assert (page.status_code, found(operator)) == (400, [])
    assert problem in text_of(page)
    assert next(iter(typed.values())).strip() in page.text


def test_a_message_and_a_stale_form_are_refused_in_plain_words(operator):
    page = page_of(operator, start("release").run())
    strict = accounts.signed_in("operator", enforce_csrf_checks=True)

    stale = press(strict.get("/ui/workflows/release"), "Start session", {"csrfmiddlewaretoken": "x" * 64})

    assert "Type a message first." in text_of(press(page, "Send", {"text": "  "}))
    assert "text: may have at most 20,000 characters" in text_of(press(page, "Send", {"text": "x" * 20_001}))
    assert (stale.status_code, "CSRF" in text_of(stale)) == (403, False)
    assert 'href="/ui/workflows/release">Back to the form' in stale.text
