"""Who did something, and what they are allowed to do."""

import os
import pwd
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from events_app.common.errors import Forbidden
from events_app.common.values import Value

Channel = Literal["browser", "token", "local"]


class Actor(Value):
    """A `user` has an account, `local` is the OS user of a command, and an `agent` relays for someone."""

    kind: Literal["user", "local", "agent", "system"]
    id: str
    name: str

    def is_same_person(self, other: "Actor") -> bool:
        return (self.kind, self.id) == (other.kind, other.id)


SYSTEM = Actor(kind="system", id="correx", name="Correx")


class Role(StrEnum):
    OPERATOR = "operator"
    APPROVER = "approver"
    AUDITOR = "auditor"
    ADMIN = "admin"


@dataclass(frozen=True)
class Principal:
    """An authenticated caller. Services take one and check it themselves."""

    actor: Actor
    roles: frozenset[Role]
    via: Channel
    can_approve: bool = True

    def has(self, role: Role) -> bool:
        return role in self.roles or Role.ADMIN in self.roles

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise Forbidden(f"This needs the {role} role, which {self.actor.name} does not have.")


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
