import base64
import io
import logging
import os
import re
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from standardwebhooks import WebhookVerificationError

from approvals_app import doctor, notifications, selectors
from approvals_app.bodies import OutsideRequest
from approvals_app.models import Delivery
from approvals_app.notifications import outbox, targets
from approvals_app.notifications.delivery import LEASE, MAX_ATTEMPTS, drain, wait_after
from approvals_app.requests import outside
from events_app import store
from events_app.common.actors import local_principal
from events_app.common.config import sections
from tests.approvals_app.receiver import Receiver
from tests.approvals_app.sessions import at_once, shown, waiting_to_count
from tests.support import manual
from tests.support.accounts import api, principal, signed_in
from tests.support.services import free_port, wait_until

# Apprise's email plugin imports it.
pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")

SECRET = "whsec_" + base64.b64encode(b"a signing key that tests use, 32").decode()


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    with closing(Receiver()) as running:
        yield running
    notifications.wait_for_senders(60)


def channel(address, name="team"):
    return f'[notifications.{name}]\nurl = "json://{address}/{name}"\n'


def webhook(address, name="hook"):
    return f'[webhooks.{name}]\nurl = "http://{address}/{name}"\nsecret_env = "HOOK_SECRET"\n'


def ask(**body):
    return outside.ask(principal("ci", "operator"), OutsideRequest(message="Deploy?", **body))[0]


def deliver():
    notifications.deliver_due()
    notifications.wait_for_senders(60)


def deliver_until(condition):
    return wait_until(lambda: notifications.deliver_due() or condition())


def test_a_notification_has_a_link_and_no_secret_and_opening_it_decides_nothing(home, receiver):
    command = "deploy --password not-known-to-correx"
    session = waiting_to_count(
        home, command=command, config=channel(receiver.address) + webhook(receiver.address)
    )
    request = shown(session)
    deliver()

    [message] = receiver.taken("/team")
    assert message["title"] == "Approval needed: shell in job"
    [example] = manual.examples("reference/notifications", "text")
    labels = [re.findall(r"^(.*): ", text, re.MULTILINE) for text in (message["message"], example)]
    assert labels[0] == labels[1][1:]
    everything = b" ".join(post.body for post in receiver.posts).decode()
    assert "not-known-to-correx" not in everything
    assert request.digest not in everything
    links = set(re.findall(r'https?://[^"\s\\]+', everything))
    assert links == {request.url}

    for client in (Client(), signed_in("approver-1", "approver")):
        for path in (urlsplit(request.url).path, f"/approvals/{request.id}/decision"):
            client.head(path)
            client.get(path, {"decision": "approve", "digest": request.digest})
    assert (shown(session).status, shown(session).votes) == ("pending", [])
    assert signed_in("approver-1").get(urlsplit(request.url).path).status_code == 200


def test_webhooks_are_signed_and_tell_of_requests_decisions_and_finished_sessions(any_home, receiver):
    only_failures = webhook(receiver.address, "pager") + 'events = ["session.failed"]'
    session = waiting_to_count(any_home, config=webhook(receiver.address) + only_failures)
    request = shown(session)
    session.decide("reject", comment="A private remark.").run()
    deliver()

    recipe = {}
    exec(manual.examples("reference/notifications", "python")[0], recipe)
    posts = [post for post in receiver.posts if post.path == "/hook"]
    messages = dict(recipe["receive"](SECRET, post.body, post.headers) for post in posts)
    assert list(messages) == ["approval.requested", "approval.resolved", "session.failed"]
    assert {data["session_id"] for data in messages.values()} == {str(session.id)}
    assert messages["approval.requested"]["approval_id"] == str(request.id)
    assert messages["approval.resolved"]["decided_by"] == ["approver-1"]
    assert messages["session.failed"]["failure"] == {"reason": "rejected", "attribution": "operator"}
    assert all(
        f"`{key}`" in manual.page("reference/notifications") for data in messages.values() for key in data
    )
    assert b"private remark" not in b"".join(post.body for post in posts)
    assert [message["type"] for message in receiver.taken("/pager")] == ["session.failed"]
    with pytest.raises(WebhookVerificationError):
        recipe["receive"](SECRET, posts[0].body.replace(b"shell", b"other"), posts[0].headers)


def test_a_failure_is_visible_and_retried_while_the_request_stays_pending(any_home, receiver, caplog):
    any_home.write("config.toml", channel(receiver.address) + webhook(receiver.address))
    receiver.status = 503
    approval_id = ask()
    deliver()

    reader = api("reader", "auditor")
    request = reader.get(f"/approvals/{approval_id}").json()
    failing = reader.get("/notifications?status=retrying").json()["results"]
    assert request["status"] == "pending"
    assert sorted(row["target"] for row in failing) == ["notifications.team", "webhooks.hook"]
    assert all(row in request["notifications"] and "answered 503" in row["error"] for row in failing)
    assert [finding.ok for finding in doctor.check_notifications()] == [False, False]
    failures = store.read(types=["notification.failed"])
    assert [event.payload.approval_id for event in failures] == [approval_id] * 2
    assert "The receiver answered 503." in caplog.text
    assert receiver.address not in f"{request}{[event.data for event in failures]}{caplog.text}"

    receiver.status = 200
    deliver_until(lambda: Delivery.objects.filter(status="delivered").count() == 2)
    attempts = [post for post in receiver.posts if post.path == "/hook"]
    assert len(attempts) > 1
    assert len({(post.headers["webhook-id"], post.body) for post in attempts}) == 1
    assert [finding.ok for finding in doctor.check_notifications()] == [True, True]


def test_a_message_is_given_up_after_about_three_days_and_the_log_says_so(home, receiver):
    waits = [wait_after(attempt) for attempt in range(1, MAX_ATTEMPTS)]
    assert round(sum(waits, timedelta()) / timedelta(days=1)) == 3
    home.write("config.toml", webhook(f"127.0.0.1:{free_port()}"))
    ask()
    deliver()
    Delivery.objects.update(attempts=MAX_ATTEMPTS - 1, due_at=datetime.now(UTC))
    deliver()
    assert list(Delivery.objects.values_list("status", "due_at")) == [("given_up", None)]
    assert [event.payload.given_up for event in store.read(types=["notification.failed"])] == [False, True]


def test_a_target_that_never_answers_delays_no_other(home, receiver):
    silent = channel(receiver.address, "silent-team") + webhook(receiver.address, "silent-hook")
    home.write("config.toml", silent + channel(receiver.address) + webhook(receiver.address))
    for count in (1, 2, 3):
        ask()
        deliver_until(
            lambda count=count: len(receiver.taken("/team")) == len(receiver.taken("/hook")) == count
        )
    stuck = Delivery.objects.filter(target__contains="silent", topic="approval.requested")
    assert {delivery.status for delivery in stuck} == {"queued"}
    # Were this process to die now, another would take these over when their lease ends.
    assert [row.due_at - row.attempted_at for row in stuck.filter(attempts=1)] == [LEASE] * 2
    receiver.answering.set()
    notifications.wait_for_senders(60)


def test_people_are_reminded_only_of_a_request_that_is_still_pending(home, receiver):
    session = waiting_to_count(home, rule='timeout = "10m"', config=channel(receiver.address))
    ignored = selectors.describe(local_principal(), ask(timeout="2h"))
    decided = shown(session)
    deliver()
    reminders = Delivery.objects.filter(topic="approval.expiring")
    early = [
        request.expires_at - reminders.get(approval_id=request.id).due_at for request in (decided, ignored)
    ]
    assert [round(span / timedelta(minutes=1)) for span in early] == [5, 15]

    session.decide()
    reminders.update(due_at=datetime.now(UTC))
    deliver()

    [reminder] = receiver.taken("/team")[2:]
    assert reminder["title"] == "About to expire: an outside request"
    assert ignored.url in reminder["message"]
    assert reminders.get(approval_id=decided.id).status == "not_needed"


def test_an_edit_that_brings_the_deadline_closer_moves_the_reminder(home, receiver):
    home.write("policy.toml", '[[rules]]\nprefix = ["make"]\naction = "ask"\napprovals = 2\ntimeout = "1h"')
    session = waiting_to_count(home, config=channel(receiver.address))
    deliver()
    session.decide(arguments={"command": "make"})
    deliver()
    reminder = Delivery.objects.get(topic="approval.expiring")
    assert shown(session).expires_at - reminder.due_at == timedelta(minutes=15)


def test_a_new_target_gets_the_open_requests_and_not_the_past(home, receiver):
    waiting_to_count(home).decide().run()
    still_open = ask()
    path = home.write("config.toml", webhook(receiver.address))
    # The file system's clock is coarser than that of events.
    os.utime(path, (time.time(), time.time()))
    deliver()
    assert [message["data"]["approval_id"] for message in receiver.taken("/hook")] == [str(still_open)]


def test_several_senders_at_once_send_each_message_once(any_home, receiver):
    any_home.write("config.toml", webhook(receiver.address))
    asked = sorted(str(ask()) for _ in range(12))

    def as_another_process_would():
        outbox.queue_new(targets.configured())
        drain("webhooks.hook")

    at_once(*[as_another_process_would] * 4)
    assert sorted(message["data"]["approval_id"] for message in receiver.taken("/hook")) == asked


def test_an_idle_round_only_reads_and_with_no_target_does_not_even_that(home, receiver):
    with CaptureQueriesContext(connection) as without:
        deliver()
    home.write("config.toml", webhook(receiver.address))
    deliver()
    with CaptureQueriesContext(connection) as idle:
        deliver()
    assert (len(without), [query["sql"].split()[0] for query in idle]) == (0, ["SELECT"] * 3)


@pytest.fixture
def server_log():
    """What reaches the root logger. `caplog` also hears loggers that are cut off from it."""
    handler = logging.StreamHandler(io.StringIO())
    logging.getLogger().addHandler(handler)
    yield handler.stream
    logging.getLogger().removeHandler(handler)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[notifications.a]\nurl_env = "UNSET_IN_TESTS"', "The variable UNSET_IN_TESTS is not set."),
        ('[notifications.a]\nurl = "nosuch://hidden-token"', "Apprise does not understand the URL."),
        ('[webhooks.a]\nurl = "http://127.0.0.1/a"\nsecret_env = "SHORT"', "SHORT must hold whsec_"),
    ],
)
def test_a_target_that_is_set_up_wrongly_says_how(home, receiver, monkeypatch, server_log, table, cause):
    monkeypatch.setenv("SHORT", "whsec_")
    home.write("config.toml", table)
    approval_id = ask()
    deliver()
    assert cause in selectors.describe(local_principal(), approval_id).notifications[0].error
    assert [cause in finding.detail for finding in doctor.check_notifications()] == [True]
    assert cause in server_log.getvalue()
    assert "hidden-token" not in server_log.getvalue()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[notifications.a]", "either url or url_env"),
        ('[notifications.a]\nurl = "team@example.com"', "scheme"),
        ('[webhooks.a]\nurl = "ftp://example.com"\nsecret_env = "A"', "http://"),
        ('[webhooks.a]\nurl = "https://example.com"', "secret_env"),
        ('[webhooks.a]\nurl_env = "A"\nsecret_env = "A"\nevents = ["session.complete"]', "session.completed"),
    ],
)
def test_a_faulty_table_is_named_by_validation(home, table, cause):
    home.write("config.toml", table)
    [fault] = sections.faults()
    assert cause in str(fault)


def test_the_manuals_config_loads(home):
    home.write("config.toml", manual.examples("reference/notifications", "toml")[0])
    assert list(targets.configured()) == ["notifications.team", "webhooks.tracker"]
