import getpass
import sys
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError

from correx_site.accounts import links, services
from events_app.common.actors import Role, local_principal
from events_app.common.web.principals import groups_of, roles_of, why_no_access
from events_app.management.base import CorrexCommand, tabulate

_ROLES = (
    "operator starts and steers sessions; approver decides; auditor enters the admin; admin does all. "
    "Each of those reads; agent only makes governed calls. Repeat the option for several."
)


class Command(CorrexCommand):
    help = "Add, list, change and disable users."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="add a user; on a terminal it asks for a password")
        actions.add_parser("list", help="list users, with their roles and groups")
        roles = actions.add_parser("roles", help="replace a user's roles")
        groups = actions.add_parser("groups", help="replace a user's groups")
        membership = groups.add_mutually_exclusive_group(required=True)
        membership.add_argument("--group", action="append", help="a group; repeat the option for several")
        membership.add_argument("--none", action="store_true", help="take the user out of every group")
        password = actions.add_parser("password", help="set a password, from the terminal or standard input")
        link = actions.add_parser("link", help="print a link that signs a user in once, with no password")
        disable = actions.add_parser("disable", help="end a user's access, by browser and by token")
        enable = actions.add_parser("enable", help="let a disabled user back in")
        for action in (add, roles, groups, password, link, disable, enable):
            action.add_argument("name", metavar="NAME", help="the user's name")
        for action in (add, roles):
            choices = [role.value for role in Role]
            action.add_argument("--role", action="append", required=True, choices=choices, help=_ROLES)

    def creates_installation(self, options: dict[str, Any]) -> bool:
        return bool(options["action"] == "add")

    def handle(self, *args: Any, action: str, name: str = "", **options: Any) -> None:
        roles = [Role(role) for role in options.get("role", ())]
        match action:
            case "add":
                self._add(name, roles)
            case "list":
                self._list()
            case "roles":
                services.set_roles(local_principal(), name, roles)
                self.say(f"{name} is now: {', '.join(roles)}.{_how_long(name)}")
            case "groups":
                groups = options["group"] or []
                services.set_groups(local_principal(), name, groups)
                self.say(f"{name} is now in: {', '.join(groups) or 'no group'}.{_how_long(name)}")
            case "password":
                services.require_own_account(services.find_user(name))
                typed = _ask_password() if sys.stdin.isatty() else _read_password()
                services.set_password(local_principal(), name, typed)
                self.say(f"Set the password of {name}.")
            case "link":
                self.stdout.write(links.make(local_principal(), name))
            case "disable" | "enable":
                services.set_enabled(local_principal(), name, enabled=action == "enable")
                self.say(f"{name} is {action}d.")

    def _add(self, name: str, roles: list[Role]) -> None:
        name = services.check_new_name(name)
        password = _ask_password(" (empty for none)") if sys.stdin.isatty() else ""
        services.add_user(local_principal(), name, roles, password or None)
        self.say(
            f"Added {name}." if password else f"Added {name}, with no password: see `correx user password`."
        )

    def _list(self) -> None:
        rows = [
            (
                user.username,
                ",".join(sorted(roles_of(user))) or "-",
                ("lapsed" if why_no_access(user) else "active") if user.is_active else "disabled",
                "sso" if hasattr(user, "identity") else "yes" if user.has_usable_password() else "no",
                ",".join(sorted(groups_of(user))) or "-",
            )
            for user in User.objects.order_by("username")
            .select_related("identity")
            .prefetch_related("groups")
        ]
        self.stdout.write(tabulate(("NAME", "ROLES", "STATUS", "PASSWORD", "GROUPS"), rows))


def _how_long(name: str) -> str:
    is_followed = hasattr(services.find_user(name), "identity")
    return " Their next sign-in puts back what the provider says." if is_followed else ""


def _ask_password(hint: str = "") -> str:
    try:
        password = getpass.getpass(f"Password{hint}: ")
        if password and password != getpass.getpass("Again: "):
            raise CommandError("The two passwords differ.")
    except EOFError:
        raise CommandError("No password was given.") from None
    return password


def _read_password() -> str:
    try:
        return sys.stdin.buffer.readline(4096).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise CommandError("The password is not UTF-8 text.") from None
