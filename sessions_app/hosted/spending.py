"""What a session and its descendants have spent."""

from collections import defaultdict
from uuid import UUID

from django.db.models import F

from sessions_app.hosted.rules.budgets import Spent
from sessions_app.models import Session


def spent_by(owner: UUID, *, root_id: UUID) -> Spent:
    rows = Session.objects.filter(root_id=root_id).values_list(
        "id", "parent_id", F("input_tokens") + F("output_tokens"), "cost_nanodollars", "turns"
    )
    children, own = defaultdict(list), {}
    for session_id, parent_id, *amounts in rows:
        children[parent_id].append(session_id)
        own[session_id] = amounts
    family = [owner]
    for member in family:
        family += children[member]
    tokens, nanodollars, turns = map(sum, zip(*(own[member] for member in family), strict=True))
    return Spent(tokens, nanodollars / 1e9, turns)
