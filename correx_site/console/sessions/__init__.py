"""The list of sessions, and one session's page."""
