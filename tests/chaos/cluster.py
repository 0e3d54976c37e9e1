"""The processes of one installation, restarted as a service manager would, and a careful client of them."""

import itertools
import random
import signal
import threading
import time
from contextlib import contextmanager, suppress
from functools import wraps
from queue import Empty, SimpleQueue

import httpx2

from tests.support.server import Server
from tests.support.services import wait_until
from tests.support.workers import Worker

# Generous, since several runs may share two cores. Nothing waits this long unless something is wrong.
PATIENCE = 240


class Node:
    """A server or a worker. It is up unless it is starting, or a fault is at work on it."""

    def __init__(self, program):
        self.program, self.is_up = program, False
        self.serves = isinstance(program, Server)
        # The paths of the writes that have been sent to it and not answered.
        self.writes = []

    @property
    def process(self):
        return self.program.process

    def start(self):
        """A start fails if a fault takes the database away, so it is tried again."""
        for attempts_left in reversed(range(10)):
            try:
                self.program.start() if self.serves else self.program.launch().wait()
            except AssertionError:
                if not attempts_left:
                    raise
            else:
                self.is_up = True
                return


class Cluster:
    """On SQLite two servers, of which one runs sessions at a time. On PostgreSQL each kind of process."""

    def __init__(self, home, env):
        programs = [Server(home, env=env)]
        if home.database_url:
            # A default worker claims a job in the commit that makes it. One with a limit uses the queue.
            programs += [Worker(home, env=env), Worker(home, "--concurrency", "4", env=env)]
        programs.append(Server(home, *["--no-worker"] * bool(home.database_url), env=env))
        self.nodes = [Node(program) for program in programs]
        self.servers = [node for node in self.nodes if node.serves]
        self.is_closing = threading.Event()
        # Each is a function that is called once a write has been abandoned for it.
        self.hang_ups = SimpleQueue()
        self._http = httpx2.Client(trust_env=False, verify=False, limits=httpx2.Limits(max_connections=None))
        self._threads, self._errors = [], []

    def __enter__(self):
        for node in self.nodes:
            self.spawn(node.start)
        return self

    def __exit__(self, *error):
        self.is_closing.set()
        while any(thread.is_alive() for thread in self._threads):
            self._kill_all()
            time.sleep(0.1)
        self._kill_all()
        self._http.close()

    def spawn(self, work, *arguments):
        """Run it on a thread. If it fails, so does the next `wait`."""

        def run():
            try:
                work(*arguments)
            except BaseException as error:
                self._errors.append(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def wait(self, condition):
        """The condition's first true value. Gives up as soon as anything else has gone wrong."""

        def is_met():
            self.check()
            return condition()

        # A timeout then names the condition.
        return wait_until(wraps(condition)(is_met), PATIENCE)

    def check(self):
        if self._errors:
            raise self._errors[0]
        assert not self.is_closing.is_set()
        for node in self.nodes:
            # A fault marks a node before it ends it, so the mark is read again after the poll.
            assert not (node.is_up and node.process.poll() is not None and node.is_up), (
                f"A process ended by itself:\n{node.program.log[-3000:]}"
            )

    def wait_until_all_are_up(self):
        self.wait(lambda: all(node.is_up for node in self.nodes))

    def signal(self, node, number, *, thaw_after=None):
        """Send the signal now, and later thaw the process or start it again."""

        def recover():
            if thaw_after:
                self.is_closing.wait(thaw_after)
                node.process.send_signal(signal.SIGCONT)
                node.is_up = True
            else:
                status = node.process.wait(PATIENCE)
                assert number == signal.SIGKILL or status == 0, node.program.log[-3000:]
                node.start()

        node.is_up = False
        node.process.send_signal(number)
        self.spawn(recover)

    def get(self, token, path, **params):
        return self._request(token, "GET", path, params=params).raise_for_status().json()

    def get_all(self, token, path, **params):
        page = self.get(token, path, limit=500, **params)
        results = page["results"]
        while page["next"]:
            page = self._request(token, "GET", httpx2.URL(page["next"]).raw_path.decode()).json()
            results += page["results"]
        return results

    def post(self, token, path, body, *, may_conflict=False, **options):
        """The reply's JSON, or None for a 409 that the caller expects."""
        response = self._request(token, "POST", path, json=body, **options)
        if may_conflict and response.status_code == 409:
            return None
        assert response.is_success, f"{path}: {response.status_code} {response.text}"
        return response.json() if response.content else {}

    def _request(self, token, method, path, *, headers=(), **options):
        """Send the same request to one server after another until there is a definite answer."""
        headers = {"Authorization": f"Bearer {token}", **dict(headers)}
        # A long poll is only waiting, so a fault that meets one has not met a write.
        is_write = method == "POST" and "params" not in options
        servers = itertools.cycle(random.sample(self.servers, len(self.servers)))

        def answer():
            server = next(servers)
            with suppress(httpx2.TransportError), self._sending(server, path, is_write) as timeout:
                url = server.program.url + path
                response = self._http.request(method, url, headers=headers, timeout=timeout, **options)
                if response.status_code != 503:
                    return response
            time.sleep(0.1)
            return None

        response = self.wait(answer)
        assert response.status_code < 500, f"{method} {path}: {response.status_code} {response.text}"
        return response

    @contextmanager
    def _sending(self, server, path, is_write):
        if not is_write or not server.is_up:
            yield 30
            return
        try:
            on_hang_up = self.hang_ups.get_nowait()
        except Empty:
            on_hang_up = None
        server.writes.append(path)
        try:
            yield httpx2.Timeout(30, read=random.uniform(0.002, 0.03)) if on_hang_up else 30
        except httpx2.ReadTimeout:
            if on_hang_up and server.is_up:
                on_hang_up()
                on_hang_up = None
            raise
        finally:
            server.writes.remove(path)
            if on_hang_up:
                self.hang_ups.put(on_hang_up)

    def _kill_all(self):
        for node in self.nodes:
            if node.process:
                node.program.kill()
