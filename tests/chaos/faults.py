"""What goes wrong. A fault waits for a live process with work in flight, and counts only if it hits one."""

import itertools
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import psutil
import psycopg

from sessions_app.runners.base import STALLED_AFTER
from tests.chaos.cluster import PATIENCE

PAYERS_A_ROUND = 2
# The faults stop while any work is older than this. Otherwise they would keep a slow machine from ever
# finishing anything, and a later kill could free a session that an earlier fault had left stuck.
OLDEST_WORK_SECONDS = 45
# How often each fault comes in a round. Most of a run's CPU time goes into starting processes again.
ON_BOTH = {
    "kill_during_command": 2,
    "kill_during_write": 1,
    "kill_during_erasure": 1,
    "stall_during_command": 3,
    "stall_during_write": 2,
    "restart_redis": 1,
    "cut_model_reply": 2,
    "hang_up_during_write": 2,
}
ON_POSTGRES = ON_BOTH | {"freeze_past_heartbeat": 1, "crash_postgres": 1, "cut_database_connections": 3}
ON_SQLITE = ON_BOTH | {"stall_during_write": 3, "lock_database": 3}
IN_EVERY_THIRD_ROUND = ["terminate_during_command"]


class Faults:
    def __init__(self, seed, home, people, postgres, redis):
        self.home, self.people, self.postgres, self.redis = home, people, postgres, redis
        self.cluster, self.random = people.cluster, random.Random(seed)
        # The order has a generator of its own, since how often the other is used depends on timing.
        self._order = random.Random(seed)
        self._work = itertools.cycle(
            [people.job, people.governed, people.webhook, people.governed] * 2 + [people.erasure]
        )
        self._hits = []

    @property
    def counts(self):
        return Counter(self._hits)

    def play_round(self, number):
        names = list(Counter(ON_POSTGRES if self.postgres else ON_SQLITE).elements())
        names += IN_EVERY_THIRD_ROUND * (number % 3 == 0)
        self._order.shuffle(names)
        spending = self._order.sample(range(len(names)), PAYERS_A_ROUND)
        for position, name in enumerate(names):
            self.people.catch_up(but_for_seconds=OLDEST_WORK_SECONDS)
            # Work is paced by the faults, so that a slow machine gets no more of it than a fast one.
            self.cluster.wait(lambda: any(server.is_up for server in self.cluster.servers))
            self.people.begin(self.people.spending if position in spending else next(self._work))
            getattr(self, name)(lambda name=name: self._hits.append(name))

    def kill_during_command(self, count):
        self.cluster.signal(self._running_a_command(), signal.SIGKILL)
        count()

    def kill_during_write(self, count):
        self.cluster.signal(self._answering_a_write(), signal.SIGKILL)
        count()

    def kill_during_erasure(self, count):
        self.cluster.signal(self._answering_a_write("/erase", self.people.erasure, 0.2), signal.SIGKILL)
        count()

    def terminate_during_command(self, count):
        self.cluster.signal(self._running_a_command(), signal.SIGTERM)
        count()

    def stall_during_command(self, count):
        self.cluster.signal(self._running_a_command(), signal.SIGSTOP, thaw_after=self._moment())
        count()

    def stall_during_write(self, count):
        self.cluster.signal(self._answering_a_write(), signal.SIGSTOP, thaw_after=self._moment())
        count()

    def freeze_past_heartbeat(self, count):
        seconds = 1.5 * STALLED_AFTER.total_seconds()
        self.cluster.signal(self._running_a_command(), signal.SIGSTOP, thaw_after=seconds)
        count()

    def crash_postgres(self, count):
        self._busy()
        self.postgres.stop()
        count()
        self.postgres.start()

    def cut_database_connections(self, count):
        cut = """
            SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        """
        with psycopg.connect(self.home.database_url, autocommit=True) as connection:
            self._busy()
            if connection.execute(cut).fetchone()[0]:
                count()

    def lock_database(self, count):
        """As a person does who leaves a transaction open in SQLite's own shell."""
        with closing(sqlite3.connect(self.home.data_dir / "correx.sqlite3", timeout=PATIENCE)) as connection:
            self._running_a_command()
            connection.execute("BEGIN IMMEDIATE")
            if self._find_command() or any(server.is_up and server.writes for server in self.cluster.servers):
                count()
            time.sleep(self._moment())

    def restart_redis(self, count):
        self._busy()
        self.redis.stop()
        count()
        self.redis.start()

    def cut_model_reply(self, count):
        """It falls on the next reply, and counts then."""
        self.people.model_cuts.put(count)

    def hang_up_during_write(self, count):
        """It falls on the next write that is not answered in a few milliseconds, and counts then."""
        self.cluster.hang_ups.put(count)

    def _moment(self):
        return self.random.uniform(0.3, 1.2)

    def _busy(self):
        self.random.choice([self._running_a_command, self._answering_a_write])()

    def _running_a_command(self):
        return self._aim(self._find_command, self.people.job, every=2)

    def _find_command(self):
        busy = set()
        for pid in self.people.outside.latest_commands():
            with suppress(psutil.Error):
                busy.update(parent.pid for parent in psutil.Process(pid).parents())
        nodes = [node for node in self.cluster.nodes if node.is_up and node.process.pid in busy]
        return self.random.choice(nodes) if nodes else None

    def _answering_a_write(self, ending="", work=None, within=0.03):
        def is_writing(server):
            return server.is_up and any(path.endswith(ending) for path in list(server.writes))

        def find():
            if server := next(filter(is_writing, self.cluster.servers), None):
                # So that faults fall before, inside and after the write's commit.
                time.sleep(self.random.uniform(0, within))
            return server if server and is_writing(server) else None

        return self._aim(find, work or self.people.governed, every=3 if work else 0.5, at_once=bool(work))

    def _aim(self, find, work, *, every, at_once=False):
        """Wait for a target, and begin more work while there is none, less often the longer that takes."""
        due = time.monotonic() + (0 if at_once else every)

        def find_or_begin_work():
            nonlocal due, every
            is_idle = [not server.writes for server in self.cluster.servers if server.is_up]
            if time.monotonic() >= due and is_idle and all(is_idle):
                due, every = time.monotonic() + every, every * 1.5
                self.people.begin(work)
            return find()

        return self.cluster.wait(find_or_begin_work)
