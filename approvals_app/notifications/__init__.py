"""Telling people and programs what happened, from the log and at least once."""

from approvals_app.notifications.delivery import deliver_due, wait_for_senders

__all__ = ["deliver_due", "wait_for_senders"]
