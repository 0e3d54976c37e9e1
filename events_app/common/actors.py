"""Who did something, and what they are allowed to do."""

import os
import pwd
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator

from events_app.common.errors import Forbidden
from events_app.common.values import Value

Channel = Literal["browser", "token", "local"]


class Actor(Value):
    """A `user` has an account, `local` is the OS user of a command, and an `agent` relays for someone."""

    kind: Literal["user", "local", "agent", "system", "trigger"]
    id: str
    name: str

    @classmethod
    def in_columns(cls, row: object, prefix: str) -> "Actor":
        return cls(**{field: getattr(row, f"{prefix}_{field}") for field in cls.model_fields})

    def is_same_person(self, other: "Actor") -> bool:
        if {self.kind, other.kind} == {"local", "user"}:
            # Whoever starts a session in a terminal must not pass for someone else in the browser.
            return self.name.casefold() == other.name.casefold()
        return (self.kind, self.id) == (other.kind, other.id)


SYSTEM = Actor(kind="system", id="correx", name="Correx")


class Role(StrEnum):
    OPERATOR = "operator"
    APPROVER = "approver"
    AUDITOR = "auditor"
    ADMIN = "admin"
    AGENT = "agent"


def check_group_name(name: str) -> str:
    if not re.fullmatch(r"[\w/][\w.@:/+-]{0,99}", name):
        raise ValueError(f"{name!r} cannot be a group's name: use up to 100 letters, digits and _.@:/+-")
    return name


GroupName = Annotated[str, AfterValidator(check_group_name)]


@dataclass(frozen=True)
class Principal:
    """An authenticated caller. Services take one and check it themselves."""

    actor: Actor
    roles: frozenset[Role]
    via: Channel
    can_approve: bool = True
    # Membership is literal: an admin has every role, but only the groups that they were given.
    groups: frozenset[str] = frozenset()

    @property
    def may_read(self) -> bool:
        """Whether it has a role other than `agent`, which only makes governed calls."""
        return bool(self.roles - {Role.AGENT})

    def has(self, role: Role) -> bool:
        if role == Role.AGENT and self.roles & {Role.OPERATOR, Role.APPROVER}:
            return True
        return role in self.roles or Role.ADMIN in self.roles

    def is_in(self, teams: Iterable[str]) -> bool:
        """Whether it may act on what is kept to all of these teams, as an admin always may."""
        return Role.ADMIN in self.roles or self.groups.issuperset(teams)

    def require(self, role: Role) -> None:
        if not self.has(role):
            holder = f"this token of {self.actor.name}" if self.via == "token" else self.actor.name
            raise Forbidden(f"This needs the {role} role, which {holder} does not have.")


def local_principal() -> Principal:
    """Whoever can run a command here can read the key and the database, so they hold every role."""
    uid = os.getuid()
    try:
        # Not `getpass.getuser`, which would put any name in the record that the environment gives.
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        # As in a container that is run under an arbitrary id.
        name = f"uid {uid}"
    return Principal(Actor(kind="local", id=str(uid), name=name), frozenset({Role.ADMIN}), via="local")
