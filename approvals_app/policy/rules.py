"""What the policy file holds."""

import re
import shlex
import unicodedata
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

from pathspec import PathSpec
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from events_app.common.config.faults import Fault
from events_app.common.config.toml import Table
from events_app.common.durations import Duration
from events_app.common.values import JsonObject
from events_app.payloads.calls import Action, Tier

MAX_RULES = 2000
MAX_QUORUM = 100

Item = TypeVar("Item")


def folded(path: str) -> str:
    """Give a name without its case or its way of encoding accents, as some file systems compare it."""
    return unicodedata.normalize("NFC", path.casefold())


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _pattern(text: str) -> str:
    if not (text := text.strip()):
        raise ValueError("must not be empty")
    return text


def _path_pattern(text: str) -> str:
    if text.startswith(("!", "#")):
        raise ValueError(f"must not start with {text[0]}: write another rule, or put a backslash before it")
    if "\\" in text[1:] or ".." in text.split("/"):
        raise ValueError("must be relative to the workspace, with / between folders and no ..")
    if re.search(r"\{[^{},]*,.*\}", text):
        raise ValueError('braces are not expanded: give a list, such as ["*.pem", "*.key"]')
    text = "**" if text in (".", "./") else text.removeprefix(".") if text.startswith("./") else text
    PathSpec.from_lines("gitignore", [text])
    return text


def _host_pattern(text: str) -> str:
    if re.search(r"[/\s,|@{]|^\.|^\[.*\]$", text) or text.count(":") == 1:
        raise ValueError('must be one host name, such as "*.example.com", with no scheme, port or path')
    return text.lower().rstrip(".").encode("idna").decode()


def _words(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError(f"must be a list of words, such as {given.split()}".replace("'", '"'))
    return given


def _program_first(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words[0].split()) != 1:
        raise ValueError('each word needs its own quotes, such as ["git", "status"]')
    return words


OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_listed), Field(min_length=1)]
Pattern = Annotated[str, Field(max_length=500), AfterValidator(_pattern)]
Prefix = Annotated[
    tuple[Pattern, ...], BeforeValidator(_words), Field(min_length=1), AfterValidator(_program_first)
]


class Example(Table):
    """A call. What it leaves out is taken from its rule."""

    tool: str | None = None
    arguments: JsonObject = {}
    workflow: str | None = None
    tier: Tier | None = None


class Rule(Table):
    """It matches a call when all of the keys that it has do."""

    action: Action
    name: Pattern | None = None
    reason: str = ""
    tool: OneOrMore[Pattern] = ()
    prefix: Prefix = ()
    path: OneOrMore[Annotated[Pattern, AfterValidator(_path_pattern)]] = ()
    host: OneOrMore[Annotated[Pattern, AfterValidator(_host_pattern)]] = ()
    workflow: OneOrMore[Pattern] = ()
    tier: OneOrMore[Tier] = ()
    approvals: Annotated[int, Field(ge=1, le=MAX_QUORUM, strict=True)] = 1
    self_approval: StrictBool = True
    timeout: Duration | None = None
    match: tuple[str | Example, ...] = ()
    not_match: tuple[str | Example, ...] = ()

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.action != "ask" and (
            keys := self.model_fields_set & {"approvals", "self_approval", "timeout"}
        ):
            raise ValueError(f'{min(keys)} applies only to action = "ask"')
        if self.prefix and self.tool and "shell" not in self.tool:
            raise ValueError('prefix applies only to tool = "shell"')
        if self.is_for_commands and self.host:
            raise ValueError("host never matches a shell command, as what one contacts cannot be known")
        if self.is_for_commands and self.path and self.action == "allow":
            raise ValueError("path never allows a shell command, as what one touches cannot be known")
        return self

    @property
    def is_for_commands(self) -> bool:
        return bool(self.prefix) or self.tool == ("shell",)

    @cached_property
    def paths(self) -> PathSpec[Any]:
        lines = self.path if self.action == "allow" else list(map(folded, self.path))
        return PathSpec.from_lines("gitignore", lines, backend="simple")

    @property
    def guards(self) -> bool:
        """Whether neither one person nor a grant can let a matching call through."""
        return self.action == "deny" or self.approvals > 1

    def label(self, number: int) -> str:
        if self.name:
            return self.name
        keys = [f"{key} {', '.join(values)}" for key in _MATCHERS if (values := getattr(self, key))]
        if self.prefix:
            keys.append(f"prefix {shlex.join(self.prefix)}")
        return f"rule {number} ({'; '.join(keys) or 'every call'})"


_MATCHERS = ("tool", "path", "host", "workflow", "tier")


class PolicyFile(Table):
    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_RULES)] = ()


@dataclass(frozen=True)
class Policy:
    text: str
    hash: str
    rules: tuple[Rule, ...] = ()
    faults: tuple[Fault, ...] = ()
    # How long people have to decide, where no rule says.
    timeout: timedelta = timedelta(hours=24)
