"""The names that an MCP server's tools have in Correx. Providers take 64 letters, digits, `_` and `-`."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator

from approvals_app.policy.matching import is_named
from approvals_app.policy.rules import Policy

SEPARATOR = "__"
LONGEST = 64
_KEPT_END = 18


def plain(server: str, tool: str) -> str:
    """The usual name, which two tools can share."""
    return _spelled(server, tool)[:LONGEST]


def marked(server: str, tool: str) -> str:
    """A name that is the tool's alone, whatever else its server offers."""
    spelled = _spelled(server, tool)
    mark = hashlib.sha256(tool.encode(errors="surrogatepass")).hexdigest()[:8]
    if len(whole := f"{spelled}_{mark}") <= LONGEST:
        return whole
    # Long names tend to differ in their last word, which a model and a person need to see.
    end = f"_{mark}_{spelled[-_KEPT_END:]}"
    return spelled[: LONGEST - len(end)] + end


def assigned(server: str, tools: Collection[str]) -> dict[str, str]:
    """The name under which each tool is offered. A name that could mean two tools goes to neither."""
    uses = Counter(name for tool in tools for name in (plain(server, tool), marked(server, tool)))
    return {tool: (plain if uses[plain(server, tool)] == 1 else marked)(server, tool) for tool in tools}


def rule_faults(policy: Policy, server: str, tool: str, name: str) -> Iterator[str]:
    """The rules that would miss a call to `name`, because they know the tool by its other name."""
    usual, own = plain(server, tool), marked(server, tool)
    for number, rule in enumerate(policy.rules, 1):
        # A pattern that happens to fit the mark was not meant for this tool.
        other = usual if is_named(usual, rule.tool) else own if own in rule.tool else None
        if other and not is_named(name, rule.tool):
            yield (
                f"The policy's {rule.label(number)} uses the name {other}, which is ambiguous or outdated. "
                f"The tool {tool!r} of the MCP server {server} is named {name}."
            )


def _spelled(server: str, tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}{SEPARATOR}{tool}")
