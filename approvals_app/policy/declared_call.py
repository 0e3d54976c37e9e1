"""A call that no tool of ours has inspected: an outside request's, or an example in the policy."""

import json
import posixpath
from contextlib import suppress
from urllib.parse import urlsplit

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.calls import Intent, ProposedCall, Tier


def described_call(
    tool: str, arguments: JsonObject, *, tier: Tier = Tier.T4, summary: str = ""
) -> ProposedCall:
    """The arguments `path`, `source` and `url` are taken at their word, for rules on paths and hosts."""
    url, command, host = arguments.get("url"), arguments.get("command"), ""
    if isinstance(url, str):
        with suppress(ValueError):
            host = urlsplit(url).hostname or ""
            host = host.encode("idna").decode()
    # A command is shown as one only if that hides no other argument.
    is_command = tool == "shell" and isinstance(command, str) and len(arguments) == 1
    listing = json.dumps(arguments, indent=2, ensure_ascii=False, default=str) if arguments else ""
    return ProposedCall(
        tool=tool,
        arguments=arguments,
        tier=tier,
        intent=Intent(
            reads=_path(arguments.get("source")),
            writes=_path(arguments.get("path")),
            hosts=(host,) if host else (),
        ),
        bound={"message": canonical.digest(summary)},
        summary=summary,
        preview=str(command) if is_command else listing,
        preview_format="command" if is_command else "text",
    )


def _path(argument: object) -> tuple[str, ...]:
    return (posixpath.normpath(argument),) if isinstance(argument, str) else ()
