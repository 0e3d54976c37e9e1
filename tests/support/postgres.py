"""A private PostgreSQL server."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.services import free_port, missing, wait_until


def find_program(name):
    packaged = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (
        str(packaged[-1])
        if packaged
        else shutil.which(name) or missing(f"PostgreSQL's {name} is not installed")
    )


class Postgres:
    def __init__(self, *, fsync=False):
        initdb = find_program("initdb")
        self.port, self.fsync, self.databases = free_port(), fsync, 0
        self.folder = Path(tempfile.mkdtemp(prefix="correx-postgres-"))
        self.run_as = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.run_as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = [
            initdb,
            "-D",
            "data",
            "-U",
            "correx",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.run_as)
        self.start()

    def start(self):
        command = [find_program("postgres"), "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        command += ["-c", f"fsync={'on' if self.fsync else 'off'}", "-c", "max_connections=300"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **self.run_as)
        wait_until(self._accepts_connections)

    def stop(self, how=signal.SIGQUIT):
        """SIGQUIT is PostgreSQL's crash: no checkpoint, and recovery at the next start."""
        self.process.send_signal(how)
        self.process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgres://correx@127.0.0.1:{self.port}/{database}"

    def create_database(self, template="template0"):
        self.databases += 1
        name = f"correx_{self.databases}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def drop_database(self, name):
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _accepts_connections(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()
