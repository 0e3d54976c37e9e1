"""The read-only admin of the log, and the parts that the other apps' admins are made of."""

from events_app.admin import artifacts, events

__all__ = ["artifacts", "events"]
