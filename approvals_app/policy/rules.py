"""What the policy file holds."""

import shlex
import unicodedata
from dataclasses import dataclass, field
from datetime import timedelta
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pathspec import PathSpec
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from approvals_app.policy import conditions, spelling
from events_app import canonical
from events_app.common.config.faults import Fault
from events_app.common.config.toml import Table, as_list
from events_app.common.durations import Duration
from events_app.common.values import JsonObject
from events_app.payloads.calls import Action, Tier
from workflows_app.hosted.approvers import NamesApprovers

MAX_RULES = 2000
MAX_QUORUM = 100
DEFAULT_TIMEOUT = timedelta(hours=24)

Item = TypeVar("Item")


def folded(path: str) -> str:
    """Give a name without its case or its way of encoding accents, as some file systems compare it."""
    return unicodedata.normalize("NFC", path.casefold())


def _pattern(text: str) -> str:
    if not (text := text.strip()):
        raise ValueError("must not be empty")
    return text


def _words(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError(f"must be a list of words, such as {given.split()}".replace("'", '"'))
    return given


OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(as_list), Field(min_length=1)]
Pattern = Annotated[str, Field(max_length=500), AfterValidator(_pattern)]
Name = Annotated[Pattern, AfterValidator(spelling.name_pattern)]
Prefix = Annotated[
    tuple[Pattern, ...], BeforeValidator(_words), Field(min_length=1), AfterValidator(spelling.prefix_words)
]
Expression = Annotated[str, AfterValidator(_pattern), AfterValidator(conditions.checked)]
Per = Literal["installation", "session", "starter"]


class ExampleStarter(Table):
    """Who started an example's session."""

    name: str = ""
    """The user's name."""
    groups: tuple[str, ...] = ()
    """The user's groups."""


class Example(Table):
    """A call. What it leaves out is taken from its rule."""

    tool: str | None = None
    """The tool's name."""
    arguments: JsonObject = {}
    """The call's arguments."""
    workflow: str | None = None
    """The id of its session's workflow."""
    agent: str | None = None
    """The outside agent that makes it."""
    tier: Tier | None = None
    """The call's tier."""
    starter: ExampleStarter = ExampleStarter()
    """Who started its session."""


class Calls(Table):
    """A kind of call: those that match all of the keys that are given."""

    tool: OneOrMore[Name] = ()
    """A tool's name. `*` is a wildcard."""
    prefix: Prefix = ()
    """The first words of a shell command."""
    path: OneOrMore[Annotated[Pattern, AfterValidator(spelling.path_pattern)]] = ()
    """A pattern as in `.gitignore`, on the resolved path in the workspace. With no slash it matches at any
    depth, while `/README.md` matches only at the top."""
    host: OneOrMore[Annotated[Pattern, AfterValidator(spelling.host_pattern)]] = ()
    """A host name. `*.example.com` matches its subdomains, but not `example.com` itself."""
    workflow: OneOrMore[Name] = ()
    """The id of the calling session's workflow. `*` is a wildcard."""
    agent: OneOrMore[Name] = ()
    """The name that an outside agent gives itself, or `*`. With this key, only governed calls match."""
    tier: OneOrMore[Tier] = ()
    """The call's tier, exactly."""
    when: Expression | None = None
    """A CEL condition on the call."""

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.prefix and self.tool and "shell" not in self.tool:
            raise ValueError('prefix applies only to tool = "shell"')
        return self

    @property
    def is_for_commands(self) -> bool:
        return bool(self.prefix) or self.tool == ("shell",)

    @property
    def is_about_targets(self) -> bool:
        return bool(self.prefix or self.path or self.host)

    @property
    def listing(self) -> str:
        keys = [f"{key} {', '.join(values)}" for key in _MATCHERS if (values := getattr(self, key))]
        if self.prefix:
            keys.append(f"prefix {shlex.join(self.prefix)}")
        return "; ".join(keys)


class Over(Table):
    """A limit on what matching calls add up to."""

    sum: Expression | None = None
    """A CEL expression for one call's amount. Without it, calls are counted."""
    limit: Annotated[int | float, BeforeValidator(spelling.limit)]
    """The most that may add up. A call that reaches it exactly does not pass it."""
    within: Duration | None = None
    """How far back to look. By default it is for ever."""
    per: Per = "installation"
    """Whose calls are added together. A session counts with its parent and its children."""


@dataclass(frozen=True)
class Measure:
    """What an `over` or `after` adds up. Two that differ only in their limits share a total."""

    key: Literal["over", "after"]
    calls: "Rule" = field(compare=False)
    # Stands for `calls`, and gives away nothing that the policy does not.
    digest: str
    limit: Fraction = field(default=Fraction(0), compare=False)
    sum: str | None = None
    within: timedelta | None = None
    per: Per = "session"

    def owner(self, person: str) -> str:
        """Whose total a call by this starter goes into."""
        return person if self.per == "starter" else ""

    @property
    def reads_groups(self) -> bool:
        return conditions.reads_groups(self.calls.when, self.sum)


class Rule(Calls, NamesApprovers):
    """It matches a call when all of the keys that it has do."""

    action: Action
    """What becomes of a matching call. The strictest matching rule wins."""
    name: Pattern | None = None
    """Shown to the approver and the model, and kept in the log."""
    reason: str = ""
    """Why the rule exists, which the approver and the model are told."""
    over: Over | None = None
    """It matches only a call that would take a total past a limit."""
    after: Calls | None = None
    """It matches only once a call of this kind has run in the session."""
    approvals: Annotated[int, Field(ge=1, le=MAX_QUORUM, strict=True)] = 1
    """How many different people must approve."""
    self_approval: StrictBool = True
    """Whether the session's starter may be one of those who approve."""
    timeout: Duration | None = None
    """How long people have to decide. By default it is 24 hours."""
    match: tuple[str | Example, ...] = ()
    """Example calls that it must match. A string is a command, a path, an address or a tool's name,
    whichever the rule is about. Examples test `when`, but not `over` or `after`."""
    not_match: tuple[str | Example, ...] = ()
    """Example calls that it must not match."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.action != "ask" and (
            keys := self.model_fields_set & {"approvals", "approvers", "escalate", "self_approval", "timeout"}
        ):
            raise ValueError(f'{min(keys)} applies only to action = "ask"')
        self.check_escalates_within(self.timeout or DEFAULT_TIMEOUT)
        if self.action == "allow" and (self.over or self.after):
            key = "over" if self.over else "after"
            raise ValueError(
                f'{key} can only stop a call: put it on another rule, with action = "ask" or "deny"'
            )
        if self.after and not self.after.model_fields_set:
            raise ValueError('after must name a kind of call, such as { tool = "http_fetch" }')
        if self.is_for_commands and self.path and self.action == "allow":
            raise ValueError("path never allows a shell command, as what one touches cannot be known")
        return self

    @cached_property
    def measures(self) -> dict[str, Measure]:
        found = {}
        if after := self.after:
            calls = Rule.model_construct(action="ask", **dict(after))
            found["after"] = Measure("after", calls, calls.digest)
        if over := self.over:
            limit = Fraction(str(over.limit))
            found["over"] = Measure("over", self, self.digest, limit, over.sum, over.within, over.per)
        return found

    @cached_property
    def digest(self) -> str:
        """Stands for all that decides which calls its keys match."""
        keys = self.model_dump(mode="json", include={*Calls.model_fields, "action"}, exclude_defaults=True)
        return canonical.digest([keys, self.guards])

    @cached_property
    def paths_anywhere(self) -> PathSpec[Any]:
        """For a path whose workspace is not known, and so may begin at any of its folders."""
        lines = [f"**/{folded(pattern).lstrip('/')}" for pattern in self.path]
        return PathSpec.from_lines("gitignore", lines, backend="simple")

    @cached_property
    def paths(self) -> PathSpec[Any]:
        lines = self.path if self.action == "allow" else list(map(folded, self.path))
        return PathSpec.from_lines("gitignore", lines, backend="simple")

    @property
    def guards(self) -> bool:
        """Whether the approval of any one approver is not enough for a matching call."""
        return self.action == "deny" or self.approvals > 1 or bool(self.approvers)

    def label(self, number: int) -> str:
        return self.name or f"rule {number} ({self.listing or ('any tool' if self.when else 'every call')})"


_MATCHERS = ("tool", "path", "host", "workflow", "agent", "tier")


class PolicyFile(Table):
    """Which tool calls run, which wait for a person, and which are refused."""

    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_RULES)] = ()
    """With no matching rule, reading the workspace is allowed and everything else asks."""


@dataclass(frozen=True)
class Policy:
    text: str
    hash: str
    rules: tuple[Rule, ...] = ()
    faults: tuple[Fault, ...] = ()
    # How long people have to decide, where no rule says.
    timeout: timedelta = DEFAULT_TIMEOUT
