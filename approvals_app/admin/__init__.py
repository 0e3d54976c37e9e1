"""The read-only admin of requests, votes, grants and policy."""

from approvals_app.admin import approvals, grants, policies, votes

__all__ = ["approvals", "grants", "policies", "votes"]
