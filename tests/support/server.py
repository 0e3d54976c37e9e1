"""A real `correx serve`, and other commands, as child processes on an installation from `homes`."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import httpx2
import pytest
from django.conf import settings
from django.db import connections

from tests.support.services import free_port, wait_until

CHECKOUT = Path(__file__).parents[2]
CORREX = (sys.executable, "-m", "correx_site")
PASSWORD = "a password for tests"


def child_environment(home, env=None):
    """Built from nothing, so that no provider key, proxy or database of the machine reaches the child."""
    passed = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    fixed = {"HOME": str(home.root), "LANG": "C.UTF-8", "PYTHONPATH": str(CHECKOUT), "PYTHONUNBUFFERED": "1"}
    return passed | fixed | home.variables | (env or {})


def run_correx(home, *args, input="", env=None, cwd=None, timeout=120):
    return subprocess.run(
        [*home.program, *map(str, args)],
        input=input,
        env=child_environment(home, env),
        cwd=cwd or home.root,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


class Server:
    """`arguments` go to `serve`. The port stays the same across restarts. Also a context manager."""

    def __init__(self, home, *arguments, env=None):
        self.home, self.arguments, self.env = home, arguments, env or {}
        self.port = free_port()
        self.url, self.ws_url = f"http://127.0.0.1:{self.port}", f"ws://127.0.0.1:{self.port}"
        self.log_path = home.root / f"server-{self.port}.log"
        self.process = None
        self._clients = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.close()

    @property
    def log(self):
        """All that it has printed, over every start."""
        return self.log_path.read_text(errors="replace")

    def start(self):
        with self.log_path.open("ab") as log:
            seen = log.tell()
            self.process = subprocess.Popen(
                [*self.home.program, "serve", "--port", str(self.port), *self.arguments],
                env=child_environment(self.home, self.env),
                cwd=self.home.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def listening():
            assert self.process.poll() is None, f"The server ended:\n{self.log}"
            return b"Correx is at" in self.log_path.read_bytes()[seen:]

        try:
            wait_until(listening, timeout=120)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        """Its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(timeout=60)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Stops it first, unless it has already been stopped or killed."""
        self.stop()
        return self.start()

    def close(self):
        for client in self._clients:
            client.close()
        if self.process:
            self.stop()

    def token(self, name, *roles, can_approve=True):
        from tests.support import accounts

        return self._in_home(lambda: accounts.token(name, *roles, can_approve=can_approve))

    def client(self, name=None, *roles, can_approve=True):
        """An httpx2 client with a new token of that user's or, given no name, with none."""
        token = name and self.token(name, *roles, can_approve=can_approve)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # No TLS is spoken, and loading the certificate store is slow.
        client = httpx2.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False, verify=False)
        self._clients.append(client)
        return client

    def password(self, name, *roles):
        """Make the user, if need be, and give the password that they sign in with."""
        from django.contrib.auth.hashers import make_password

        from tests.support import accounts

        def give_password():
            user = accounts.user(name, *roles)
            if not user.has_usable_password():
                # Hashed once for the whole run: it takes a third of a second.
                Server._hashed = user.password = Server._hashed or make_password(PASSWORD)
                user.save(update_fields=["password"])
            elif user.password != Server._hashed:
                user.set_password(PASSWORD)
                user.save(update_fields=["password"])

        self._in_home(give_password)
        return PASSWORD

    _hashed = None

    def _in_home(self, work):
        def on_own_connection():
            try:
                return work()
            finally:
                connections.close_all()

        # On another thread: Django refuses queries on one with an event loop, such as Playwright's.
        in_use = self.home.data_dir == settings.CORREX_DATA_DIR
        with nullcontext() if in_use else self.home.in_use(), ThreadPoolExecutor(1) as thread:
            return thread.submit(on_own_connection).result()


@pytest.fixture
def server(home):
    with Server(home) as running:
        yield running


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, sqlite_template, django_db_blocker):
    """One installation for a whole module. This process is pointed at it too."""
    from tests.support.homes import Home

    root = tmp_path_factory.mktemp("shared") / "home"
    shutil.copytree(sqlite_template.root, root)
    with django_db_blocker.unblock(), Home(root).in_use() as home:
        yield home


@pytest.fixture(scope="module")
def shared_server(shared_home):
    with Server(shared_home) as running:
        yield running
