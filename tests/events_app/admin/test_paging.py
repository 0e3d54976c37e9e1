import time
from urllib.parse import quote
from uuid import uuid4

from django.db import connection
from django.db.models import Q

from events_app import store
from events_app.admin import keyset
from events_app.admin.keyset import Narrowing
from events_app.common.actors import SYSTEM, Actor
from events_app.models import Artifact, StoredEvent
from events_app.payloads.chat import MessageAnswered, MessagesDelivered
from events_app.payloads.stages import OutputRefused
from tests.events_app.admin.reading import ACTIONS, EVENTS, get, listed, rows_in
from tests.support import accounts
from tests.support.sessions import save_workflow, start


def every_page(rows, key, *narrowings, size):
    below = None
    while True:
        page = keyset.page_of(rows, key, [*narrowings, Narrowing(below=below)], size)
        yield page.ids
        if (below := page.next_below) is None:
            return


def test_pages_give_each_matching_row_once_and_newest_first_across_windows(any_home):
    kinds = [MessageAnswered(text="a"), MessagesDelivered(count=1), OutputRefused(stage="s", reasons=())]
    person = Actor(kind="user", id="1", name="operator")
    for actor, count in ((person, 4), (SYSTEM, keyset.WINDOW * 2), (person, 5)):
        store.append(uuid4(), [kinds[n % 3] for n in range(count)], actor=actor, after=0)
    events, names = StoredEvent.objects.all(), ["message.answered", "message.delivered"]
    of_types, by_person = Narrowing([Q(type=name) for name in names]), Narrowing([Q(actor_name="operator")])
    expected = list(events.filter(type__in=names).order_by("-id").values_list("id", "actor_name"))

    pages = list(every_page(events, "id", of_types, size=500))
    assert [key for page in pages for key in page] == [key for key, _ in expected]
    assert {len(page) for page in pages[:-1]} == {500}
    for narrowings in ((of_types, by_person), (by_person, of_types)):
        found = [key for page in every_page(events, "id", *narrowings, size=3) for key in page]
        assert found == [key for key, name in expected if name == "operator"]


def test_rows_that_share_a_key_are_not_lost_between_pages(any_home):
    for event in range(3):
        reasons = tuple(f"{event} {n} " * 400 for n in range(5))
        store.append(uuid4(), [OutputRefused(stage="s", reasons=reasons)], actor=SYSTEM, after=0)

    pages = list(every_page(Artifact.objects.all(), "event_id", size=2))

    assert sorted(key for page in pages for key in page) == sorted(
        Artifact.objects.values_list("pk", flat=True)
    )


def test_a_list_goes_on_through_its_links_without_losing_a_match(home):
    person = Actor(kind="user", id="1", name="operator")
    for text, count in (("needle", 60), ("hay", keyset.LAST_STRETCH + keyset.WINDOW), ("needle", 3)):
        store.append(uuid4(), [MessageAnswered(text=text)] * count, actor=person, after=0)
    needles = StoredEvent.objects.filter(payload__contains="needle").order_by("-id")
    auditor = accounts.signed_in("auditor", "auditor")

    def on_a_slow_disk(more):
        waits = [keyset.SEARCH_SECONDS]

        def slowly(execute, statement, *arguments):
            if f"LIMIT {keyset.WINDOW}" in statement and waits:
                time.sleep(waits.pop())
            return execute(statement, *arguments)

        with connection.execute_wrapper(slowly):
            return get(auditor, f"{EVENTS}?q=needle{more}")

    hurried, patient = on_a_slow_disk(""), on_a_slow_disk("&further=1")

    assert len(rows_in(on_a_slow_disk(f"&before={keyset.LAST_STRETCH}"))) == 50
    for more in ("", "&actor=operator"):
        assert listed(auditor, f"{EVENTS}?q=needle{more}") == [str(event.id) for event in needles]
    assert (len(rows_in(hurried)), len(rows_in(patient))) == (3, 50)
    assert "there may be older matches" in hurried
    assert 'further=1&amp;q=needle">Search further<' in hurried
    assert ">Older<" in patient


def test_a_search_finds_text_that_is_stored_as_an_artifact(any_home):
    texts = ["hay " * 300 + end for end in ('\0 DROP "Größe" C:\\x', "303")]
    long, _, again = store.append(
        uuid4(), [MessageAnswered(text=text) for text in (*texts, texts[0])], actor=SYSTEM, after=0
    )
    auditor = accounts.signed_in("auditor", "auditor")

    for term in ('drop "Größe"', "c:\\X"):
        assert listed(auditor, f"{EVENTS}?q={quote(term)}") == [str(again.id), str(long.id)]
    assert listed(auditor, f"{EVENTS}?q=hay%25drop") == []

    any_home.write("policy.toml", '[[rules]]\ntool = "write_file"\naction = "allow"')
    arguments = f'{{ path = "a.txt", content = "{"hay " * 300}needle" }}'
    save_workflow(any_home, f'[stages.only]\nkind = "tool"\ntool = "write_file"\nargs = {arguments}')
    start().run()
    assert [len(listed(auditor, f"{ACTIONS}?q={term}")) for term in ("needle", "thimble")] == [1, 0]
