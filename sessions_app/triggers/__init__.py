"""Schedules and webhooks, which start sessions when no person does."""
