"""The read-only admin of requests, votes, grants and policy."""

from approvals_app.admin import approvals, deliveries, grants, policies, votes

__all__ = ["approvals", "deliveries", "grants", "policies", "votes"]
