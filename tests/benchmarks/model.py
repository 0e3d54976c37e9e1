"""A model on loopback that costs little itself: one event loop, in a process of its own.

It asks for `add_one` until it has `STEPS` results, and then answers. If the prompt holds "stream N", it
sends N chunks a second instead, and if it holds "silent", nothing, until its client goes away.
"""

import asyncio
import itertools
import json
import multiprocessing
import re
import socket
from contextlib import contextmanager, suppress

from tests.benchmarks.contestants import STEPS

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


@contextmanager
def serving():
    """Gives the base URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listening:
        process = multiprocessing.get_context("spawn").Process(target=_run, args=[listening], daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
        finally:
            process.kill()


def _run(listening):
    async def serve():
        await (await asyncio.start_server(_converse, sock=listening, backlog=4096)).serve_forever()

    asyncio.run(serve())


async def _converse(reader, writer):
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
            body = await reader.readexactly(int(length[1])) if length else b""
            if b"/chat/completions" not in head:
                writer.write(_NOT_FOUND)
            elif b"silent" in body:
                await reader.read()
            elif rate := re.search(rb"stream (\d+)", body):
                await _stream(writer, int(rate[1]))
            else:
                writer.write(_reply(json.loads(body)["messages"]))
    writer.close()


async def _stream(writer, rate):
    loop, word = asyncio.get_running_loop(), _chunk(_event({"content": "word "}))
    began = loop.time()
    writer.write(_HEAD)
    for sent in itertools.count(1):
        writer.write(word)
        await writer.drain()
        await asyncio.sleep(began + sent / rate - loop.time())


def _reply(messages):
    n = sum(message["role"] == "tool" for message in messages)
    function = {"name": "add_one", "arguments": json.dumps({"n": n})}
    call = {"index": 0, "id": f"call_{n}", "type": "function", "function": function}
    delta, reason = ({"tool_calls": [call]}, "tool_calls") if n < STEPS else ({"content": "Done."}, "stop")
    events = _event({"role": "assistant"} | delta) + _event({}, reason) + b"data: [DONE]\n\n"
    return _HEAD + _chunk(events) + _chunk(b"")


def _event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    event = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(event)}\n\n".encode()


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)
