"""Logs go to standard error: readable lines on a terminal, JSON lines anywhere else."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from django.conf import settings

from events_app import canonical
from events_app.common.masking import clean
from events_app.common.web import access_log

_masking = ContextVar("masking", default=False)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.entry(record), default=str)

    def entry(self, record: logging.LogRecord) -> dict[str, Any]:
        entry = {
            "at": canonical.timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in getattr(record, "fields", {}).items() if key not in entry}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        if _masking.get():
            # Finding the secrets reads the config, which may itself log that it has a fault.
            return entry
        started = _masking.set(True)
        try:
            return dict(clean(entry))
        finally:
            _masking.reset(started)


class ReadableLines(JsonLines):
    def format(self, record: logging.LogRecord) -> str:
        entry = self.entry(record)
        at, level, _, message = (entry.pop(key) for key in ("at", "level", "logger", "message"))
        exception = entry.pop("exception", "")
        fields = " ".join(f"{key}={value}" for key, value in entry.items() if value is not None)
        # Paths and names come from clients, who must not get to drive the terminal.
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in f"{message} {fields}")
        return f"{at[11:19]} {level:<7} {line}\n{exception}".rstrip()


def configure(options: dict[str, str]) -> None:
    """Django calls this at start-up. Commands show only warnings, unless they call `log_activity`."""
    root = logging.getLogger()
    # A test runner or an embedding program has its own handlers.
    if not root.handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(ReadableLines() if sys.stderr.isatty() else JsonLines())
        root.addHandler(handler)
    logging.getLogger("django").handlers.clear()
    # Every refused request already has its audit line, and every failed one its logged cause.
    logging.getLogger("django.request").addFilter(_has_traceback)
    # While Redis is away this logs a traceback every second. Correx warns once, and `/ready` shows it.
    logging.getLogger("channels_redis.pubsub").setLevel(logging.CRITICAL)
    if options["level"]:
        _set_level(options["level"])


def log_activity() -> None:
    """Make a long-running process log each call, and with CORREX_LOG_LEVEL=DEBUG each append."""
    _set_level(settings.LOGGING["level"] or "INFO")
    if sys.stderr.isatty() and not settings.LOGGING["level"]:
        # A line for each call would scroll the address and the first password out of a person's sight.
        access_log.logger.setLevel(logging.WARNING)


def announce(line: str) -> None:
    """What a long-running process says as it starts, at any log level: plain to a person, else logged."""
    if sys.stderr.isatty():
        print(line, file=sys.stderr)
    else:
        logger = logging.getLogger("correx.start")
        logger.setLevel(logging.INFO)
        logger.info(line)


def _has_traceback(record: logging.LogRecord) -> bool:
    return bool(record.exc_info) and record.levelno >= logging.ERROR


def _set_level(level: Any) -> None:
    for name in ("correx", "correx_site", "sessions_app", "approvals_app", "workflows_app", "events_app"):
        logging.getLogger(name).setLevel(level)
