"""Sign-in links from the command line, which are the way back in when the provider is down."""

from contextlib import suppress

from django.contrib.auth.models import User
from django.core import signing
from django.utils import timezone

from correx_site.accounts import services
from events_app import store
from events_app.common.actors import Principal
from events_app.common.errors import Conflict, Forbidden
from events_app.common.web.links import public_url
from events_app.common.web.principals import user_id, why_no_access
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.accounts import UserLinkMade

LIFETIME_SECONDS = 600

_PURPOSE = "sign-in link"


def make(principal: Principal, name: str) -> str:
    if principal.via != "local":
        raise Forbidden("Only the command line makes a sign-in link.")
    with store.writing():
        user = services.find_user(name)
        services.require_own_account(user)
        if reason := why_no_access(user):
            raise Conflict(reason)
        made = UserLinkMade(user_id=user_id(user.username), username=user.username)
        store.append(SYSTEM_STREAM, [made], actor=principal.actor, after=None)
    key = signing.dumps([user.pk, str(user.last_login)], salt=_PURPOSE)
    return public_url(f"/ui/sign-in/link?key={key}")


def holder(key: str) -> User:
    with suppress(signing.BadSignature):
        user_key, last_login = signing.loads(key, salt=_PURPOSE, max_age=LIFETIME_SECONDS)
        user = User.objects.get(pk=user_key)
        if str(user.last_login) == last_login and not why_no_access(user):
            return user
    raise Forbidden("This link has been used, or has expired. `correx user link` makes another.")


def use(key: str) -> User:
    """The key names the time of the last sign-in, so changing that under the lock spends it."""
    with store.writing():
        user = holder(key)
        User.objects.filter(pk=user.pk).update(last_login=timezone.now())
    return user
