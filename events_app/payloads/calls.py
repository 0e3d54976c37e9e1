"""How a tool call is described, by the tool that would run it and by the gate that judges it."""

from enum import StrEnum
from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject, Value
from events_app.payloads.quorums import Quorum

RiskLevel = Literal["unrated", "low", "medium", "high", "critical"]
Action = Literal["allow", "ask", "deny"]


class Tier(StrEnum):
    """T0 has no effect, T1 reads the workspace, T2 writes it, T3 runs code or uses the network, and T4 acts
    irreversibly outside."""

    T0 = "T0"
    T1 = "T1"
    T2 = "T2"
    T3 = "T3"
    T4 = "T4"


class Capability(StrEnum):
    # It reads files in the workspace.
    READS_FILES = "reads_files"
    # It makes, changes or deletes files in the workspace.
    WRITES_FILES = "writes_files"
    # It runs a program, which may do more than the call shows.
    RUNS_CODE = "runs_code"
    # It connects to other hosts. A `shell` call has this only if it asks for `network`.
    USES_NETWORK = "uses_network"
    # It changes something outside the workspace, which Correx cannot undo.
    ACTS_OUTSIDE = "acts_outside"
    # The written bytes come wholly from a source that the call names, never from model output.
    CONTENT_FROM_SOURCE = "content_from_source"


class Intent(Value):
    """What a call will touch. Paths are relative to the workspace, with links resolved."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


class AgentCall(Value):
    """What marks a call as governed: an outside agent asks about it. The agent's name is its own claim."""

    agent: str
    # The tool's other names, the agent's own first. Rules that ask or deny match those too.
    aliases: tuple[str, ...] = ()
    # Its arguments under the names that our tool has for them, which a rule's condition sees as well.
    translated: JsonObject = {}
    # Where a command runs, relative to the project's root if it is inside.
    cwd: str = "."
    # At the gateway: the team that its MCP server is kept to, which alone sees a request about it.
    team: str | None = None


class ProposedCall(Value):
    """A validated call, and all that a person or the policy needs to judge it."""

    tool: str
    arguments: JsonObject
    tier: Tier
    capabilities: tuple[Capability, ...] = ()
    idempotent: bool = False
    workspace: str = ""
    intent: Intent = Intent()
    # The paths whose content a push sends. Rules that ask or deny judge them, and they never allow a call.
    carries: tuple[str, ...] = ()
    # Facts that an approval is bound to: a file's prior hash, a push's URL and commit.
    bound: dict[str, str] = {}
    summary: str = ""
    preview: str = ""
    preview_format: Literal["text", "diff", "command"] = "text"
    lines_removed: int = 0
    # None for a tool that runs no command.
    sandboxed: bool | None = None
    # Why no allow rule can let this call through: there is no sandbox, say.
    must_ask: str = ""
    # No tool of ours has inspected it, so nothing says what its arguments mean or where its paths begin.
    declared: bool = False
    governed: AgentCall | None = None


class Risk(Value):
    """How much harm a call could do, as Correx rates it before the policy is asked."""

    level: RiskLevel
    reasons: tuple[str, ...] = ()


class Total(Value):
    """How a call stood against the `over` or `after` of the rule with this number. Amounts are decimals."""

    rule: int
    key: Literal["over", "after"]
    so_far: str
    # None if the call's amount could not be read.
    adds: str | None
    is_met: bool


class Verdict(Value):
    """What the policy says of a call and, if it asks, who must agree within what time."""

    action: Action
    reason: str
    rule: str | None = None
    policy_hash: str = ""
    grant_id: UUID | None = None
    approvals: int = 1
    quorums: tuple[Quorum, ...] = ()
    self_approval: bool = True
    timeout_seconds: float = 86400
    totals: tuple[Total, ...] = ()
    # False if a rule with `over` or `after` stopped the call.
    grantable: bool = True

    @property
    def takes_grant(self) -> bool:
        return self.grantable and self.approvals == 1


class Assessment(Value):
    """A call's risk and verdict. `digest` stands for the call, and an approval is bound to it."""

    risk: Risk
    verdict: Verdict
    digest: str
    # Kept for replaying a draft policy, unless a request or the call's intent will hold all of it.
    call: ProposedCall | None = None


class RequestedCall(Value):
    """A call as a model or a `tool` stage asked for it. `call_id` is unique in its session."""

    call_id: str
    tool: str
    arguments: JsonObject
    # The id that the model knows it by.
    model_call_id: str = ""
    # What the model sent instead of a JSON object, if it did.
    unparsed_arguments: str | None = None
