from argparse import ArgumentParser
from datetime import datetime
from typing import Any
from uuid import UUID

from django.core.management.base import CommandError
from knox.crypto import hash_token

from correx_site.accounts import services
from correx_site.models import Token
from events_app.common.actors import Role, local_principal
from events_app.common.durations import parse_duration
from events_app.common.web.principals import principal_for
from events_app.management.base import CorrexCommand, tabulate


class Command(CorrexCommand):
    help = "Create, list and revoke API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="print a new token for a user")
        create.add_argument("name", help="the user that it acts as")
        create.add_argument(
            "--can-approve", action="store_true", help="let it decide; never give one to an agent"
        )
        create.add_argument("--expires", metavar="DURATION", help="such as 30d or 12h (default: never)")
        create.add_argument(
            "--role",
            action="append",
            choices=[role.value for role in Role],
            help="limit it to this role of its user's; repeat the option for several (default: all)",
        )
        listing = actions.add_parser("list", help="list tokens, without their secrets")
        listing.add_argument("name", nargs="?", help="only this user's")
        revoke = actions.add_parser("revoke", help="revoke a token")
        revoke.add_argument("token", help="its id from `token list`, or the token itself")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        match action:
            case "create":
                roles = [Role(role) for role in options["role"] or ()]
                self._create(options["name"], options["can_approve"], options["expires"], roles)
            case "list":
                self._list(options["name"])
            case "revoke":
                token_id = _identify(options["token"].strip())
                services.revoke_token(local_principal(), token_id)
                self.say(f"Token {token_id} is revoked.")

    def _create(self, name: str, can_approve: bool, expires: str | None, roles: list[Role]) -> None:
        try:
            lifetime = None if expires is None else parse_duration(expires)
        except ValueError as error:
            raise CommandError(f"--expires: {error}.") from error
        token, secret = services.create_token(
            local_principal(), name, can_approve=can_approve, lifetime=lifetime, roles=roles
        )
        if can_approve and not principal_for(token.user).has(Role.APPROVER):
            self.say(f"{name} does not have the approver role, so this token cannot decide until they do.")
        self.stdout.write(secret)

    def _list(self, name: str | None) -> None:
        tokens = Token.objects.select_related("user").order_by("created")
        rows = [
            (
                str(token.id),
                token.user.username,
                token.token_key,
                "yes" if token.can_approve else "no",
                _moment(token.created),
                _moment(token.expiry),
                token.status,
                token.roles or "all",
            )
            for token in (tokens.filter(user=services.find_user(name)) if name else tokens)
        ]
        self.stdout.write(
            tabulate(("ID", "USER", "STARTS", "APPROVES", "CREATED", "EXPIRES", "STATUS", "ROLES"), rows)
        )


def _identify(given: str) -> UUID:
    try:
        return UUID(given)
    except ValueError:
        token = Token.objects.filter(digest=hash_token(given)).first() if given.isascii() else None
    if token is None:
        raise CommandError("That is neither a token nor a token's id. `correx token list` shows the ids.")
    return UUID(str(token.id))


def _moment(at: datetime | None) -> str:
    return f"{at:%Y-%m-%dT%H:%MZ}" if at else "never"
