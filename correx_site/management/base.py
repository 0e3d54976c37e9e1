"""What `serve` and `worker` share."""

import signal
from typing import Any

from correx_site import logs
from events_app.management.base import CorrexCommand
from sessions_app.runners import Runner

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class LongRunningCommand(CorrexCommand):
    def creates_installation(self, options: dict[str, Any]) -> bool:
        return True

    def say(self, line: str) -> None:
        logs.announce(line)

    def wind_down(self, runner: Runner) -> None:
        """Wait for the steps under way, unless a second signal ends the process at once."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        runner.stop()
