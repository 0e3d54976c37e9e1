"""A private Redis server."""

import shutil
import socket
import subprocess
import tempfile

import pytest

from tests.support.services import free_port, missing, wait_until


class Redis:
    """It keeps nothing on disk, and keeps its port across restarts. Also a context manager."""

    def __init__(self):
        self.program = shutil.which("redis-server") or missing("redis-server is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def start(self):
        command = [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.folder = tempfile.TemporaryDirectory(prefix="correx-redis-")
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=self.folder.name)
        wait_until(self._answers)
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.folder.cleanup()
            self.process = None

    def subscribers(self, topic="deltas"):
        """How many processes listen to a topic of the channel layer."""
        from redis import Redis as Client

        with Client.from_url(self.url) as client:
            groups = client.pubsub_channels(f"*__group__{topic}.*")
            return sum(count for _, count in client.pubsub_numsub(*groups))

    def _answers(self):
        assert self.process.poll() is None, "redis-server ended"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(7) == b"+PONG\r\n"
        except OSError:
            return False


@pytest.fixture
def redis():
    with Redis() as server:
        yield server
