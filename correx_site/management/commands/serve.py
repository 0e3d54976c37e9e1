from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db import connection

from correx_site import logs
from correx_site.management.base import LongRunningCommand
from correx_site.operations import first_start, health
from events_app.common.config import sections
from events_app.common.web import links
from sessions_app import runners
from sessions_app.tracing import follower

_EVERY_INTERFACE = ("0.0.0.0", "::")


class Command(LongRunningCommand):
    help = "Serve the API, the console and the admin, and run sessions."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
        )
        parser.add_argument(
            "--port",
            type=int,
            default=8000,
            help="the port to listen on; 0 picks a free one (default: %(default)s)",
        )
        parser.add_argument(
            "--no-worker", action="store_true", help="leave running sessions to other processes"
        )

    def handle(self, *args: Any, host: str, port: int, no_worker: bool, **options: Any) -> None:
        host = host.strip("[]")
        if not 0 <= port <= 65535:
            raise CommandError("--port must be between 0 and 65535.")
        if not host or not host.isascii():
            raise CommandError("--host must be an address, such as 127.0.0.1 or 0.0.0.0.")
        first_start.write_starter_files(self.say)
        sections.require_valid()
        logs.log_activity()
        if connection.vendor == "sqlite":
            # Opening one costs more than most requests do. PostgreSQL's go back to their pool instead.
            connection.settings_dict["CONN_MAX_AGE"] = None

        from correx_site.asgi import application
        from correx_site.server import daphne

        with ExitStack() as running:

            def start(port: int) -> None:
                self._answer_at(host, port)
                follower.start()
                if not no_worker:
                    runner = runners.start()
                    running.callback(self.wind_down, runner)
                    health.watch_runner(runner.is_healthy)
                # Only now, so that a start which fails does not use up the one showing.
                if password := first_start.create_admin():
                    # On standard output: it is for a person to copy, and no part of the log.
                    self.stdout.write(
                        ("\n" if self.stdout.isatty() else "") + first_start.hand_over(password)
                    )
                    self.stdout.flush()
                # This thread is about to become the event loop, which makes no queries.
                connection.close()
                self.say(f"Correx is at {settings.CORREX_PUBLIC_URL}/ui/")

            daphne.serve(application, host, port, start)

    def _answer_at(self, host: str, port: int) -> None:
        if host in _EVERY_INTERFACE:
            if not settings.CORREX_PUBLIC_URL:
                self.say(
                    "Set CORREX_PUBLIC_URL to let in other machines: until then only localhost is answered."
                )
            host = "127.0.0.1"
        name = f"[{host}]" if ":" in host else host
        settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, name]
        if not settings.CORREX_PUBLIC_URL:
            settings.CORREX_PUBLIC_URL = f"http://{name}:{port}"
            links.remember(settings.CORREX_PUBLIC_URL)
