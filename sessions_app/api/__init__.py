"""The REST routes of sessions, providers, failures and artifacts."""
