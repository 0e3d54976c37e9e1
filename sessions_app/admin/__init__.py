"""The read-only admin of sessions and of the actions that they executed."""

from sessions_app.admin import actions, denials, sessions

__all__ = ["actions", "denials", "sessions"]
