from concurrent.futures import ThreadPoolExecutor

import psutil

from correx_site.server.django_handler import IDLE_THREADS
from events_app import store
from tests.support.server import Server
from tests.support.services import wait_until

CROWD = 3 * IDLE_THREADS


def test_the_threads_of_a_crowd_end_when_it_has_gone(home):
    with Server(home) as server, ThreadPoolExecutor(CROWD) as callers:
        client, process = server.client("operator", "operator"), psutil.Process(server.process.pid)
        client.get("/sessions").raise_for_status()
        before = process.num_threads()

        # Each request keeps its thread while it waits for the log.
        with store.writing():
            ask = {"message": "Go?"}
            asked = [callers.submit(client.post, "/approvals", json=ask) for _ in range(CROWD)]
            wait_until(lambda: process.num_threads() > before + 2 * IDLE_THREADS)

        assert {answer.result().status_code for answer in asked} == {201}
        wait_until(lambda: process.num_threads() < before + 1.5 * IDLE_THREADS)
