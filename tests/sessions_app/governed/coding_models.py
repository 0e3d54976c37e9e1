"""A scripted model on loopback for each coding agent, in that agent's own protocol."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.services import running


def _claude(body, turn):
    blocks = [
        block
        for message in body["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
    ]
    call = turn([block["content"] for block in blocks if block["type"] == "tool_result"])
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Finished."}
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {
        "id": f"m{len(blocks)}",
        "role": "assistant",
        "model": body["model"],
        "content": [],
        "usage": usage,
    }
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _codex(body, turn):
    call = turn([item["output"] for item in body["input"] if "output" in item])
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Finished."}]}
    if call and isinstance(call[2], str):
        item = {"type": "custom_tool_call", "call_id": call[0], "name": call[1], "input": call[2]}
    elif call:
        item = {
            "type": "function_call",
            "call_id": call[0],
            "name": call[1],
            "arguments": json.dumps(call[2]),
        }
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def _gemini(body, turn):
    parts = [part for content in body["contents"] for part in content["parts"]]
    call = turn([part["functionResponse"]["response"] for part in parts if "functionResponse" in part])
    part = (
        {"functionCall": dict(zip(("id", "name", "args"), call, strict=True))}
        if call
        else {"text": "Finished."}
    )
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Script:
    """Makes one call a turn. A step that is a function is run first, and gives the call."""

    def __init__(self, steps):
        self.steps, self.told, self.last_request = steps, [], ""

    def turn(self, results):
        self.told = [json.dumps(result) for result in results]
        if len(results) >= len(self.steps):
            return None
        step = self.steps[len(results)]
        return (f"call_{len(results)}", *(step() if callable(step) else step))


@contextmanager
def serving(agent, script):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if "count" in self.path.lower():
                return self.send_error(404)
            script.last_request = text
            events = {"claude-code": _claude, "codex": _codex, "gemini": _gemini}[agent](
                json.loads(text), script.turn
            )
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            return None

        def log_message(self, *_):
            pass

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"
