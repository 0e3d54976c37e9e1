"""The log leaving a real server, which speaks ASGI."""

from uuid import uuid4

import psutil

from events_app import store
from events_app.audit.verify_export import verify_export
from events_app.common.actors import SYSTEM
from events_app.payloads.chat import MessageAnswered
from tests.events_app.admin.reading import EVENTS
from tests.events_app.audit.history import append_unknown
from tests.sessions_app.streams.sockets import note, opened
from tests.support import accounts
from tests.support.services import wait_until

MEGABYTE = 2**20


def test_an_export_waits_for_a_slow_reader_instead_of_filling_the_servers_memory(shared_server, tmp_path):
    server = shared_server
    large = [MessageAnswered(text=f"{number:04}" * (MEGABYTE // 4)) for number in range(120)]
    store.append(uuid4(), large, actor=SYSTEM, after=0)
    client, process = server.client(), psutil.Process(server.process.pid)
    client.cookies.update(
        {key: each.value for key, each in accounts.signed_in("auditor", "auditor").cookies.items()}
    )
    assert client.get(EVENTS).status_code == 200
    form = {"csrfmiddlewaretoken": client.cookies["csrftoken"]}
    before = process.memory_info().rss

    with (
        client.stream("POST", f"{EVENTS}export.jsonl", data=form) as reply,
        (tmp_path / "log").open("wb") as file,
    ):
        wait_until(lambda: process.cpu_percent(0.5) < 20)
        assert process.memory_info().rss - before < 70 * MEGABYTE
        file.writelines(reply.iter_bytes())
    assert f"OK: {store.last_id()} events" in str(verify_export(tmp_path / "log"))

    with client.stream("POST", f"{EVENTS}export.csv", data=form) as abandoned:
        assert abandoned.status_code == 200
    with client.stream("POST", f"{EVENTS}export.jsonl", data=form) as abandoned:
        next(abandoned.iter_bytes())
    assert "\nOK: " in client.post(f"{EVENTS}verify", data=form).text
    assert "Traceback" not in server.log


def test_an_event_of_an_unknown_type_is_streamed_raw_and_the_stream_goes_on(shared_server):
    token, stream = shared_server.token("operator", "operator"), uuid4()
    with opened(shared_server, f"/stream?lastEventId={note(stream)}", token) as client:
        append_unknown(stream)
        unknown, following = client.through(note(stream))

    assert (unknown["type"], unknown["payload"]) == ("teleport.finished", {"distance": 3, "where": "<far>"})
    assert (unknown["known"], following["sequence"]) == (False, 3)
