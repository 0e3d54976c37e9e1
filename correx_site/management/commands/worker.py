import signal
import threading
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.db import connection

from correx_site import logs
from correx_site.management.base import STOP_SIGNALS, LongRunningCommand
from events_app.common.config import sections
from sessions_app import runners
from sessions_app.tracing import follower

MOST_CONCURRENCY = 1000


class Command(LongRunningCommand):
    help = "Run sessions from PostgreSQL, beside any number of other workers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--concurrency", type=int, metavar="N", help="sessions at once (default: any)")

    def needs_database(self, options: dict[str, Any]) -> bool:
        return runners.is_cluster()

    def handle(self, *args: Any, concurrency: int | None, **options: Any) -> None:
        if not runners.is_cluster():
            raise CommandError(
                "A worker needs PostgreSQL in DATABASE_URL. On SQLite, `correx serve` runs sessions."
            )
        if concurrency is not None and not 1 <= concurrency <= MOST_CONCURRENCY:
            raise CommandError(f"--concurrency must be between 1 and {MOST_CONCURRENCY}.")
        sections.require_valid()
        logs.log_activity()
        follower.start()
        connection.close()
        stopping = threading.Event()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: stopping.set())
        runner = runners.start(concurrency=concurrency)
        self.say("The worker is running.")
        stopping.wait()
        self.wind_down(runner)
