"""The stated limits. Each `{module.NAME}` in a row is replaced by the constant that enforces the limit."""

import pkgutil
import re
from datetime import timedelta

from tests.reference.markdown import page, table

# A placeholder may end in `:bytes`, for a size.
_LIMITS = {
    "Files that you write": {
        "A config, policy or workflow file": (
            "{events_app.common.config.toml.MAX_FILE_BYTES:bytes}, "
            "nested {events_app.common.config.toml.MAX_NESTING} levels deep"
        ),
        "A test case": "{correx_site.cases.definition.LARGEST_FILE:bytes}",
        "A `ca_file`": "{events_app.common.network.MAX_CA_FILE_BYTES:bytes}",
        "A duration": "{events_app.common.durations.LONGEST}",
        "Rules in a policy": "{approvals_app.policy.rules.MAX_RULES}",
        "Approvals that one rule asks for": "{approvals_app.policy.rules.MAX_QUORUM}",
        "Groups in `approvers`": "{workflows_app.hosted.approvers.MAX_GROUPS}",
        "Stages in a workflow": "{workflows_app.hosted.checks.MAX_STAGES}",
        "Triggers in a workflow": "{workflows_app.hosted.checks.MAX_TRIGGERS}",
        "`fields` in an approval stage": "{workflows_app.hosted.checks.MAX_FIELDS}",
        "An expression": "{workflows_app.expressions.cel.MAX_LENGTH} characters",
        "Work in one expression or template": (
            "{workflows_app.expressions.work_limit.ALLOWANCE} units: a character costs 1, "
            "a value {workflows_app.expressions.work_limit.PER_VALUE}, "
            "and a turn of a loop {workflows_app.expressions.work_limit.PER_ITERATION}"
        ),
    },
    "REST and sockets": {
        "A request's body, a form or a socket frame": "{events_app.common.web.parsing.MAX_BYTES:bytes}",
        "JSON in one of those": (
            "{events_app.common.web.parsing.MAX_VALUES} values, "
            "nested {events_app.common.web.parsing.MAX_DEPTH} levels deep"
        ),
        "Fields in a form or a query": "{events_app.common.web.parsing.MAX_FORM_FIELDS}",
        "A request's address and headers together": "{events_app.common.web.parsing.MAX_HEAD_BYTES:bytes}",
        "Each key of a body": "What the [API's schema](../../openapi.json) gives for it",
        "A page of a list": "{events_app.common.web.api.LARGEST_PAGE} items",
        "Requests and sockets of one user": "Set in the [environment](environment.md)",
        "Active tokens of one user": "{correx_site.accounts.services.MOST_TOKENS}",
        "Waiting for a decision with `wait`": "{events_app.long_poll.LONGEST_WAIT} seconds at a time",
        "A comment, or an outside request's message": "{approvals_app.bodies.MAX_TEXT} characters",
        "The reason for a pause": "{approvals_app.brake.services.MAX_REASON} characters",
        "A socket's snapshot": (
            "The newest {sessions_app.streams.snapshot.MAX_SESSIONS} sessions, with "
            "{sessions_app.streams.snapshot.RECENT_EVENTS} events each, and the oldest "
            "{sessions_app.streams.snapshot.MAX_APPROVALS} requests"
        ),
        "Failed sign-ins for one name from one address": (
            "{correx_site.settings.AXES_FAILURE_LIMIT}, and then a wait of "
            "{correx_site.settings.AXES_COOLOFF_TIME}"
        ),
    },
    "Hosted sessions": {
        "Items in a `for_each`": "{sessions_app.hosted.rules.stages.MOST_CHILDREN}",
        "Levels of child sessions": "{sessions_app.hosted.rules.stages.DEEPEST_CHILD}",
        "A message to a session": "{sessions_app.bodies.LONGEST_MESSAGE} characters",
        "Signals of one name that a session keeps for later": "{sessions_app.signals.MOST_KEPT}",
        "A model's reply": (
            "{sessions_app.inference.network.MAX_RESPONSE_BYTES:bytes}, and "
            "{sessions_app.inference.partial_reply.MAX_CALLS} calls"
        ),
    },
    "Tools": {
        "A file that is read, changed or copied": "{sessions_app.tools.files.disk.LARGEST_FILE:bytes}",
        "A file that is changed": "{sessions_app.tools.files.diffs.MOST_LINES} lines",
        "`content`, `old` or `new`": "{sessions_app.tools.builtin.write.LONGEST_TEXT} characters",
        "A page of `list_dir`": "{sessions_app.tools.builtin.read.ENTRIES_PER_PAGE} entries",
        "`search`": (
            "{sessions_app.tools.builtin.search.MOST_MATCHES} matches a page, "
            "{sessions_app.tools.builtin.search.LONGEST_LINE} characters of each line, and "
            "{sessions_app.tools.builtin.search.SECONDS} seconds"
        ),
        "`repo_map`": (
            "{sessions_app.tools.builtin.repo_map.MOST_FILES} files, in a map of "
            "{sessions_app.tools.builtin.repo_map.LONGEST_MAP} characters"
        ),
        "`diagnostics`": "The {sessions_app.tools.builtin.diagnostics.MOST_LISTED} most severe",
        "An HTTP request": (
            "{sessions_app.tools.builtin.http_request.LARGEST_CONTENT:bytes} sent, "
            "{sessions_app.tools.network.requests.LARGEST_BODY:bytes} received, and "
            "{sessions_app.tools.network.requests.MOST_REDIRECTS} redirects"
        ),
        "Its time": (
            "{sessions_app.tools.network.connections.CONNECT_SECONDS} seconds to connect, and "
            "{sessions_app.tools.network.requests.SECONDS} in all"
        ),
        "The diff that is shown for a push": (
            "{sessions_app.tools.builtin.git_push.LONGEST_PREVIEW} characters, from its head and its tail"
        ),
        "Tools of one MCP server": "{sessions_app.tools.mcp_client.connections.MOST_TOOLS}",
    },
    "Shell commands": {
        "A command": "{sessions_app.tools.builtin.shell.LONGEST_COMMAND:bytes}",
        "A command that the policy can take apart": (
            "{approvals_app.shell.parsing.MAX_BYTES:bytes}, {approvals_app.shell.parsing.MAX_PARTS} parts, "
            "{approvals_app.shell.parsing.MAX_MARKS} punctuation marks, "
            "{approvals_app.shell.parsing.MAX_DEPTH} levels of nesting or chaining, and "
            "{approvals_app.shell.parsing.MAX_WRAPPING} wrappers inside one another"
        ),
        "What is kept of its `stdout`, and of its `stderr`": (
            "{sessions_app.tools.output.LARGEST_VALUE} characters, from the head and the tail"
        ),
        "Its network": (
            "{sessions_app.tools.builtin.shell.MOST_HOSTS} named hosts, and "
            "{sessions_app.tools.network.proxy.MOST_CONNECTIONS} connections at once; more connections wait"
        ),
        "Hosts in its receipt": (
            "{sessions_app.tools.network.proxy.MOST_LISTED} reached and as many refused; "
            "beyond that, `hosts.complete` is false"
        ),
        "Changes in its receipt": (
            "{sessions_app.tools.files.changes.MOST_LISTED} paths and "
            "{sessions_app.tools.files.changes.MOST_BYTES:bytes}, and with no sandbox a workspace of "
            "{sessions_app.tools.files.changes.MOST_FILES} files; beyond that, `changes_complete` is false"
        ),
        "A workspace that the sandbox must copy, for want of an overlay": (
            "{sessions_app.tools.sandbox.views.MOST_COPIED_FILES} files and "
            "{sessions_app.tools.sandbox.views.MOST_COPIED_BYTES:bytes}"
        ),
    },
    "Governed sessions": {
        "Paths and hosts that one call names": "{sessions_app.governed.services.MOST_NAMED}",
        "Paths and commands in a call of a tool that Correx does not know": (
            "{approvals_app.policy.declared_call.MOST_PATHS} paths and "
            "{approvals_app.policy.declared_call.MOST_COMMANDS} commands; beyond that, no rule can allow it"
        ),
        "The text that a call writes or replaces": "{sessions_app.tools.files.diffs.MOST_LINES} lines",
        "A tool's name at the gateway": "{sessions_app.governed.gateway.calls.LONGEST_TOOL_NAME} characters",
        "`hook.json`": "{sessions_app.governed.client.correx_agent.LARGEST_SETTINGS:bytes}",
        "An agent's settings file that `correx connect` changes": (
            "{sessions_app.governed.client.correx_connect.LARGEST_SETTINGS:bytes}"
        ),
        "Waiting for a verdict with `wait`": "{events_app.long_poll.LONGEST_WAIT} seconds at a time",
    },
    "Guided sessions": {
        "A definition file": "{workflows_app.guided.folders.MAX_FILE_BYTES:bytes}",
        "YAML": (
            "{workflows_app.guided.yaml_text.MAX_DEPTH} levels, and "
            "{workflows_app.guided.yaml_text.MAX_WEIGHT} characters with its aliases expanded"
        ),
        "A workflow's folder": (
            "{workflows_app.guided.folders.MAX_ENTRIES} entries, {workflows_app.guided.folders.MAX_DEPTH} "
            "levels, and {workflows_app.guided.folders.MAX_FOLDER_BYTES:bytes} of definitions"
        ),
        "A session's variables": "{sessions_app.guided.transitions.MAX_VARIABLES_BYTES:bytes}",
        "A session's children": (
            "{sessions_app.guided.lifecycle.MAX_CHILDREN}, "
            "nested {sessions_app.guided.lifecycle.MAX_DEPTH} levels deep"
        ),
        "Items in a list that a call gives": "{sessions_app.guided.arguments.MAX_ITEMS}",
    },
    "Searching and auditing": {
        "A search of the console's sessions": (
            "{correx_site.console.sessions.listing.LONGEST_SEARCH} characters, in the first "
            "{sessions_app.captions.LONGEST_SEARCHED} of a session's inputs. One page searches "
            "{correx_site.console.sessions.listing.MOST_SEARCHED} sessions, and then offers the older ones"
        ),
        "The text for `correx find`": "{sessions_app.erasure.finding.LONGEST_TEXT} characters",
        "The reason for an erasure": "{sessions_app.erasure.services.MAX_REASON} characters",
        "A line of an export that is verified": "{events_app.audit.verify_export.LONGEST_LINE:bytes}",
        "A file of attestations": "{events_app.audit.attestations.LARGEST_FILE:bytes}",
    },
}
_PLACEHOLDER = re.compile(r"\{([\w.]+)(:bytes)?\}")
_SIZES = {"GiB": 2**30, "MiB": 2**20, "MB": 10**6, "KiB": 2**10, "bytes": 1}
_TIMES = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def limits() -> str:
    blocks = []
    for heading, rows in _LIMITS.items():
        filled = ((what, _PLACEHOLDER.sub(_figure, limit)) for what, limit in rows.items())
        blocks += [f"## {heading}", table(("What", "At most"), filled)]
    return page("Limits", "the constants that `tests/reference/limits.py` names", *blocks)


def _figure(placeholder: re.Match) -> str:
    value = pkgutil.resolve_name(":".join(placeholder[1].rsplit(".", 1)))
    if isinstance(value, timedelta):
        return _in_largest_unit(int(value.total_seconds()), _TIMES)
    return _in_largest_unit(value, _SIZES) if placeholder[2] else f"{value:,}"


def _in_largest_unit(amount: int, units: dict[str, int]) -> str:
    unit = next(unit for unit, size in units.items() if amount % size == 0)
    count = amount // units[unit]
    return f"{count:,} {unit.removesuffix('s') if count == 1 else unit}"
