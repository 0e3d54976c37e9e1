"""What a principal may see of accounts, outside the admin."""

import re
from uuid import UUID

from django.db.models import QuerySet

from correx_site.models import Token
from events_app.common.actors import Principal
from events_app.common.config import sections
from events_app.common.config.auth import AUTH, AuthSettings
from events_app.common.config.faults import FaultyFile
from events_app.common.config.toml import read_text
from events_app.common.errors import NotFound
from events_app.common.web.errors import Unavailable


def ways_in() -> AuthSettings:
    """A faulty config that has no `[auth]` keeps nobody out, so that the console can show its faults."""
    try:
        return AUTH.current()
    except FaultyFile:
        try:
            if not re.search(r"^[^#\n]*\bauth\b", read_text(sections.config_path()), re.M):
                return AuthSettings()
        except FaultyFile:
            pass
    raise Unavailable("Nobody can sign in while config.toml has faults. `correx validate` names them.")


def own_tokens(principal: Principal) -> QuerySet[Token]:
    tokens: QuerySet[Token] = Token.objects.filter(user__username=principal.actor.name)
    return tokens.select_related("user__identity").order_by("-created")


def own_token(principal: Principal, token_id: UUID) -> Token:
    for token in own_tokens(principal).filter(id=token_id):
        return token
    raise NotFound(f"You have no token {token_id}.")
