"""The read-only admin of sessions and of the actions that they executed."""

from sessions_app.admin import actions, sessions

__all__ = ["actions", "sessions"]
