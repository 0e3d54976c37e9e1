"""The lines with which a person connects their own coding agent."""

import shlex
from datetime import timedelta
from uuid import UUID, uuid4

from django.conf import settings
from django.http import HttpRequest

from correx_site.accounts import services
from correx_site.console.frame import Context, console_page
from events_app.common.actors import Principal, Role
from events_app.common.web.parsing import Body, validated

LIFETIME = timedelta(days=365)

_AGENTS = (("claude-code", "Claude Code"), ("codex", "Codex"), ("gemini", "Gemini CLI"))


class _Wanted(Body):
    token_id: UUID


def _make_token(request: HttpRequest, principal: Principal) -> Context:
    wanted = validated(_Wanted, {"token_id": request.POST.get("token_id")})
    _, secret = services.create_token(
        principal, principal.actor.name, lifetime=LIFETIME, roles=[Role.AGENT], token_id=wanted.token_id
    )
    # An update of the page would take the secret away before it is copied.
    return {"secret": secret, "frozen": True}


@console_page("connect", "accounts/connect.html", on_post=_make_token, agents=True)
def connect(request: HttpRequest, principal: Principal) -> Context:
    url = settings.CORREX_PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
    fetch = f"curl -fsS {shlex.quote(f'{url}/correx_connect.py')}"
    return {
        "frame": "console.html" if principal.may_read else "accounts/plain.html",
        "url": url,
        "token_id": uuid4(),
        "commands": [
            (title, f"{fetch} | python3 - {name} --url {shlex.quote(url)} --install")
            for name, title in _AGENTS
        ],
    }
