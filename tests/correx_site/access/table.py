"""Every route, page, frame and MCP tool, with what each of four people gets from it.

The answers are in the order member, named approver, outsider, auditor. The tests also search each answer for
anything that the person must not see, and fail if something is missing from here.
"""

from typing import Any, NamedTuple

from tests.correx_site.access.scene import PRIVATE, WORKFLOW

PRIVATE_READ = (200, 404, 404, 200)
NAMED_READ = (200, 200, 404, 200)


def everyone(status):
    return (status,) * 4


def team_only(status):
    return status, 404, 404, 403


class Row(NamedTuple):
    ask: str
    answers: tuple[Any, Any, Any, Any]
    body: Any = None
    # What the member and the auditor must be shown, and the others must not.
    shows: str | None = None


APPROVE = {"decision": "approve", "digest": "{digest}"}
APPROVE_NAMED = {"decision": "approve", "digest": "{named_digest}"}
START = {"workflow_id": "{workflow}"}
CALL = {"agent": "program", "session": "one", "tool": "list_dir", "arguments": {"path": "."}, "root": "/srv"}

API = (
    Row("GET /health", everyone(200)),
    Row("GET /ready", everyone(200)),
    Row("GET /metrics", everyone(200), shows='tool="write_file"'),
    Row("GET /schema", everyone(200)),
    Row("GET /docs", everyone(200)),
    Row("GET /providers", everyone(200)),
    Row("GET /workflows", everyone(200), shows=WORKFLOW),
    Row("GET /workflows/{workflow}", PRIVATE_READ, shows=PRIVATE),
    Row("GET /workflows/{guided_workflow}", PRIVATE_READ),
    Row("GET /artifacts/{artifact}", PRIVATE_READ, shows=PRIVATE),
    Row("GET /artifacts/{version}", PRIVATE_READ, shows=PRIVATE),
    Row("GET /failures", everyone(200), shows=WORKFLOW),
    Row("GET /sessions", everyone(200), shows="{session}"),
    Row("GET /sessions?root_id={other_session}", everyone(200), shows=WORKFLOW),
    Row("GET /sessions?session_index={index}", everyone(200), shows=PRIVATE),
    # An unknown workflow in a body has always been bad input.
    Row("POST /sessions", (201, 400, 400, 403), START),
    Row("GET /sessions/{session}", PRIVATE_READ, shows=PRIVATE),
    Row("DELETE /sessions/{session}", team_only(200)),
    Row("GET /sessions/{session}/events", PRIVATE_READ, shows=PRIVATE),
    Row("POST /sessions/{session}/messages", team_only(200), {"text": "Hurry."}),
    Row("POST /sessions/{failed}/resume", team_only(200), {}),
    Row("POST /sessions/{failed}/fork", team_only(201), {}),
    Row("POST /sessions/{session}/signals/go", team_only(200), {}),
    Row("GET /sessions/{failed}/erase", everyone(403)),
    Row("POST /sessions/{failed}/erase", everyone(403), {"reason": "Why not?"}),
    Row("GET /approvals/{request}/erase", everyone(403)),
    Row("POST /approvals/{request}/erase", everyone(403), {"reason": "Why not?"}),
    # A governed session is its starter's own, here the member's.
    Row("GET /sessions/{governed}/events", PRIVATE_READ, shows=PRIVATE),
    Row("GET /calls/caller", everyone(200)),
    Row("POST /calls", everyone(200), CALL | {"id": "{new}"}),
    Row("GET /calls/{call}", (200, 404, 404, 404), shows=PRIVATE),
    Row("POST /calls/{call}/result", (200, 404, 404, 404), {"result": "Read."}),
    Row("POST /calls/end", everyone(200), {"agent": "program", "session": "one"}),
    Row("GET /correx_agent.py", everyone(200)),
    Row("GET /correx_connect.py", everyone(200)),
    Row("GET /approvals", everyone(200), shows="{request}"),
    Row("POST /approvals", everyone(201), {"message": "May I?"}),
    Row("GET /approvals/{request}", PRIVATE_READ, shows=PRIVATE),
    Row("GET /approvals/{named_request}", NAMED_READ),
    Row("GET /approvals/{request}/grant-preview?scope=session&duration=1h", PRIVATE_READ, shows=PRIVATE),
    Row("GET /approvals/{named_request}/grant-preview?scope=session&duration=1h", NAMED_READ),
    Row("POST /approvals/{request}/decision", team_only(200), APPROVE),
    Row("POST /approvals/{named_request}/decision", (403, 200, 404, 403), APPROVE_NAMED),
    Row("GET /grants", everyone(200), shows="{grant}"),
    Row("GET /grants/{grant}", PRIVATE_READ, shows=PRIVATE),
    Row("GET /grants/{grant}/uses", PRIVATE_READ, shows="session_id"),
    Row("DELETE /grants/{grant}", team_only(200)),
    Row("GET /notifications", everyone(200), shows="chat"),
    Row("GET /pause", everyone(200), shows=PRIVATE),
    Row("POST /pause", everyone(403), START | {"reason": "Why not?"}),
    Row("POST /unpause", everyone(403), START),
    Row("GET /triggers", everyone(200), shows=PRIVATE),
    # A webhook knows its sender only by the secret, and this one has none set.
    Row("POST /triggers/{workflow}/{trigger}", everyone(503), {}),
    Row("POST /triggers/{workflow}/{trigger}/run", team_only(201), {}),
    Row("POST /triggers/{workflow}/{trigger}/pause", team_only(200), {}),
    Row("DELETE /triggers/{workflow}/{trigger}/pause", team_only(200)),
)

PAGES = (
    Row("GET /", everyone(302)),
    Row("GET /ui", everyone(302)),
    Row("GET /admin", everyone(302)),
    Row("GET /ui/sign-in", everyone(200)),
    Row("POST /ui/sign-in", everyone(200), {}),
    Row("GET /ui/sign-in/oidc", everyone(404)),
    Row("GET /ui/sign-in/oidc/callback", everyone(404)),
    Row("GET /ui/sign-in/link", everyone(403)),
    Row("POST /ui/sign-in/link", everyone(403), {}),
    Row("POST /ui/sign-out", everyone(302), {}),
    Row("GET /ui/password", everyone(200)),
    Row("POST /ui/password", everyone(200), {}),
    Row("GET /ui/connect", everyone(200)),
    Row("POST /ui/connect", everyone(200), {"token_id": "{new}"}),
    Row("GET /ui/tokens", everyone(200)),
    Row("POST /ui/tokens", everyone(200), {"token_id": "{new}", "role": "operator", "expires": "1d"}),
    Row("GET /ui/connect", everyone(200)),
    Row("POST /ui/connect", everyone(200), {"token_id": "{new}"}),
    Row("GET /ui/", everyone(200), shows="/ui/sessions/{latest}"),
    Row("GET /ui/pause", everyone(403)),
    Row("POST /ui/pause", everyone(403), {"reason": "Why not?"}),
    Row("GET /ui/inbox", everyone(200)),
    Row("GET /ui/inbox?show=settled", everyone(200), shows=PRIVATE),
    Row("GET /ui/inbox/{request}", PRIVATE_READ, shows=f"{PRIVATE}.txt"),
    Row("GET /ui/inbox/{named_request}", NAMED_READ),
    Row("POST /ui/inbox/{request}", team_only(303), APPROVE),
    Row("POST /ui/inbox/{named_request}", (403, 303, 404, 403), APPROVE_NAMED),
    Row("GET /ui/grants", everyone(200), shows="{grant}"),
    Row("GET /ui/grants/{grant}", PRIVATE_READ, shows=WORKFLOW),
    Row("POST /ui/grants/{grant}", team_only(303), {}),
    Row("GET /ui/sessions", everyone(200), shows="{session}"),
    Row("GET /ui/sessions?q=ledger", everyone(200), shows="{session}"),
    Row("GET /ui/sessions/{session}", PRIVATE_READ, shows=WORKFLOW),
    Row("GET /ui/sessions/{session}/events/1", PRIVATE_READ, shows=WORKFLOW),
    Row("POST /ui/sessions/{session}", team_only(303), {"do": "send", "text": "Hurry."}),
    Row("POST /ui/sessions/{session}", team_only(303), {"do": "cancel"}),
    Row("POST /ui/sessions/{failed}", team_only(303), {"do": "resume"}),
    Row("POST /ui/sessions/{failed}", team_only(303), {"do": "fork"}),
    Row("GET /ui/sessions/{failed}/again", PRIVATE_READ),
    Row("POST /ui/sessions/{failed}/again", team_only(303), {}),
    Row("GET /ui/workflows", everyone(200), shows=WORKFLOW),
    Row("GET /ui/workflows/open", everyone(200), shows=f'<option value="{PRIVATE}"'),
    Row("GET /ui/workflows/{workflow}", PRIVATE_READ, shows="{session}"),
    Row("POST /ui/workflows/{workflow}", team_only(303), {}),
    Row("GET /ui/versions/{version}", PRIVATE_READ, shows=WORKFLOW),
    Row("GET /ui/triggers", everyone(200), shows=WORKFLOW),
    Row("POST /ui/triggers", team_only(303), {"trigger": "{workflow}/{trigger}"}),
)

# The first frame on each socket, or the code of the error that closes it.
SOCKETS = (
    Row("/stream", everyone("snapshot"), shows="{session}"),
    Row("/stream?lastEventId=0", everyone("events"), shows=PRIVATE),
    Row("/sessions/{session}/stream", ("events", "not_found", "not_found", "events"), shows=PRIVATE),
)

ONLY_THE_TEAM = ("ack", "not_found", "not_found", "forbidden")
FRAMES = (
    Row("ping", everyone("pong"), {}),
    Row("start_session", ("ack", "unknown_workflow", "unknown_workflow", "forbidden"), START),
    Row("chat", ONLY_THE_TEAM, {"session_id": "{session}", "text": "Hurry."}),
    Row("cancel", ONLY_THE_TEAM, {"session_id": "{session}"}),
    Row("resume", ONLY_THE_TEAM, {"session_id": "{failed}"}),
    Row("approval_response", (*ONLY_THE_TEAM[:3], "not_an_approver"), APPROVE | {"approval_id": "{request}"}),
    Row(
        "approval_response",
        ("not_an_approver", "ack", "not_found", "not_an_approver"),
        APPROVE_NAMED | {"approval_id": "{named_request}"},
    ),
)

# A tool either gets past the question of access, whatever it then says, or is refused as unknown or as kept.
READS, WRITES = ("passes", "unknown", "unknown", "passes"), ("passes", "unknown", "unknown", "kept")
ON = {"session_index": "{index}"}
MCP_TOOLS = (
    Row("discover", everyone("passes"), {}),
    Row("list_workflows", everyone("passes"), {}, shows=PRIVATE),
    Row("health_check", everyone("passes"), {}, shows='"workflows_available": 2'),
    Row("start_session", WRITES, {"workflow_id": "{guided_workflow}"}),
    Row("get_workflow_status", READS, ON, shows=PRIVATE),
    Row("inspect_session", READS, ON, shows=PRIVATE),
    Row("get_trace", READS, ON),
    Row("get_workflow", WRITES, ON),
    Row("get_activity", WRITES, ON | {"context_tokens": 100_000}),
    Row("get_technique", WRITES, ON),
    Row("get_resource", WRITES, ON | {"resource_id": "guide"}),
    Row("next_activity", WRITES, ON | {"activity_id": "one"}),
    Row("record_usage", WRITES, ON | {"activity": "one", "usage": {}}),
    Row("dispatch_child", WRITES, ON | {"workflow_id": "front"}),
    Row("yield_checkpoint", WRITES, ON | {"checkpoint_id": "ask"}),
    Row("present_checkpoint", WRITES, ON),
    Row("respond_checkpoint", WRITES, ON | {"option_id": "yes"}),
    Row("resume_checkpoint", WRITES, ON),
)

# What each answer holds, when the gateway has one server, which is the team's.
GATEWAY = (
    Row("tools/list", (f"{PRIVATE}__about", *['"tools":[]'] * 3), {}),
    Row("tools/call", ("pid", *["The gateway has no tool"] * 3), {"name": f"{PRIVATE}__about"}),
)
