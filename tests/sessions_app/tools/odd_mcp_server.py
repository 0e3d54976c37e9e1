"""An MCP server whose names, schemas and results are those of servers written in other languages."""

import base64
import json
import sys

LONG = "repository_" * 7
LETTERS = {"type": "object", "properties": {"word": {"type": "string", "pattern": r"^\p{L}+$"}}}
NAMES = ["issue.list", "issue_list", f"{LONG}get", f"{LONG}delete", "issue.close", "attachments"]
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES] + [
    {"name": "spell", "inputSchema": LETTERS, "outputSchema": LETTERS}
]
ATTACHMENTS = [
    {"type": "resource", "resource": {"uri": "demo://a", "text": "As text."}},
    {"type": "resource", "resource": {"uri": "demo://b", "blob": base64.b64encode(b"As a blob.").decode()}},
    {"type": "resource", "resource": {"uri": "demo://c", "blob": base64.b64encode(b"\x89PNG").decode()}},
    {"type": "resource_link", "uri": "demo://d", "name": "Report"},
]


def reply_to(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "odd", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": about | {"protocolVersion": "2025-06-18"}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        content = (
            ATTACHMENTS if params["name"] == "attachments" else [{"type": "text", "text": params["name"]}]
        )
        return {"result": {"content": content, "structuredContent": params.get("arguments", {})}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in (message for message in map(json.loads, sys.stdin) if "id" in message):
        reply = reply_to(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)
