"""A real `correx worker` process."""

import itertools
import signal
import subprocess

from tests.support.server import child_environment
from tests.support.services import wait_until

_numbers = itertools.count(1)


class Worker:
    """Also a context manager."""

    def __init__(self, home, *arguments, env=None):
        self.home, self.arguments, self.env = home, arguments, env
        self.log_path = home.root / f"worker-{next(_numbers)}.log"
        self.process = None

    def __enter__(self):
        return self.launch().wait()

    def __exit__(self, *error):
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text()

    def launch(self):
        with self.log_path.open("ab") as log:
            self._seen = log.tell()
            command = [*self.home.program, "worker", *self.arguments]
            environment = child_environment(self.home, self.env)
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        return self

    def wait(self):
        def is_running():
            assert self.process.poll() is None, f"The worker ended:\n{self.log}"
            return b"The worker is running" in self.log_path.read_bytes()[self._seen :]

        wait_until(is_running, timeout=120)
        return self

    def stop(self):
        """Its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=90)

    def kill(self):
        self.process.kill()
        self.process.wait()
