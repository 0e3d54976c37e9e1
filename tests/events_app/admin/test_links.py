import html
import re
from collections import Counter
from urllib.parse import urljoin

from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals_app.models import Delivery
from tests.events_app.admin.reading import ACTIONS, EVENTS, SESSIONS, get, words
from tests.events_app.audit.history import HOSTILE, make_history
from tests.support import accounts
from tests.support.homes import tampering

RECORDS = re.compile("/admin/(events|sessions|approvals|workflows)_app/")


def crawl(client):
    """Follow every kind of link: each action, one of any other record, and one value of each filter."""
    pages, waiting, visits = {}, ["/admin/"], Counter()
    while waiting:
        if (address := waiting.pop()) in pages:
            continue
        kind = address if re.match(rf"{ACTIONS}\d", address) else re.sub("=[^&]*|[^/]+/change/", "", address)
        visits[kind] += 1
        if visits[kind] > 1:
            continue
        page = pages[address] = get(client, address)
        if "?" not in address:
            links = [urljoin(address, html.unescape(link)) for link in re.findall('href="([^"]*)"', page)]
            waiting += [link for link in links if RECORDS.match(link)]
    return pages


def test_every_link_leads_to_a_page_where_stored_text_is_inert_and_no_query_scans(any_home):
    asked = make_history(any_home).expired
    Delivery.objects.create(
        target="chat", topic="approval.requested", event_id=1, approval_id=asked, error=HOSTILE[:30]
    )
    auditor = accounts.signed_in("auditor", "auditor")

    with CaptureQueriesContext(connection) as queries:
        pages = crawl(auditor)

    assert len(pages) > 50
    assert not [address for address, page in pages.items() if re.search("<script>alert|[\0\x1b\u202e]", page)]
    assert any(
        "<script>alert(1)</script> ⟨U+202E⟩ ⟨U+001B⟩[31m ⟨U+0000⟩" in words(page) for page in pages.values()
    )
    if connection.vendor == "sqlite":
        assert unbounded({query["sql"] for query in queries}) == []


def unbounded(statements):
    """Those that SQLite would answer by reading all of a large table, or by sorting events or actions."""
    found = []
    for statement in statements:
        if not re.search(r'FROM "?(events|artifacts|sessions|actions|approvals|votes)\b', statement):
            continue
        with connection.cursor() as cursor:
            plan = "\n".join(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}").fetchall())
        is_first_page = " LIMIT " in statement and " WHERE " not in statement.rpartition(" FROM ")[2]
        scans = (
            re.search("^SCAN (?!found|CONSTANT|.*INDEX actions_deviated)", plan, re.MULTILINE)
            and not is_first_page
        )
        sorts = "TEMP B-TREE" in plan and re.search('FROM "(events|actions)"', statement)
        if scans or sorts:
            found.append((statement[-300:], plan))
    return found


def test_pages_that_rest_on_an_altered_event_say_so(home):
    history = make_history(home)
    auditor = accounts.signed_in("auditor", "auditor")
    vote, action = history.release.events("approval.voted")[-1], history.release.events("tool.started")[-1]
    with tampering() as cursor:
        cursor.execute("UPDATE events SET actor_name = 'someone else' WHERE id = %s", [vote.id])
    place = f"session {vote.session_id} fails its check at sequence {vote.sequence}"

    assert place in get(auditor, f"{EVENTS}{vote.id}/change/")
    story = get(auditor, f"{ACTIONS}{action.id}/change/")
    assert place in story
    assert "someone else" not in story
    selection = {"action": "verify", "index": 0, "_selected_action": vote.session_id}
    assert f"sequence {vote.sequence}: " in auditor.post(SESSIONS, selection, follow=True).text
    assert b"FAILED" in auditor.post(f"{EVENTS}verify").getvalue()
