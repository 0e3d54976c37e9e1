"""Each contestant does the same jobs its own way, in a process of its own, syncing to disk after every step.

A contestant is a class made with a folder, a PostgreSQL URL (None for SQLite) and a model's URL.
`session()` runs one workflow of `STEPS` steps to its end. Where it can, `tools()` does so with a call of
`add_one` in each step, and `agent()` with a model asking for each of those calls. `approval()` gives the
seconds from an approval to the next step, and `turns(count, ...)` runs a long conversation.

Correx records its intent before each effect. A peer does so, as a step of its own, if `records_intents`.
"""

import hashlib
from functools import cache

STEPS = 10

_PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
_TOOL = {"name": "add_one", "description": "Add one.", "parameters": _PARAMETERS}


def kilobyte(label):
    """1,024 characters that are the same in no other message."""
    return hashlib.shake_128(label.encode()).hexdigest(512)


def add_one(n: int) -> int:
    """Add one."""
    return n + 1


def ask_model(url, messages):
    """A peer's streamed model call, through OpenAI's SDK with no framework's wrapper to slow it."""
    reply = {"role": "assistant", "content": "", "tool_calls": []}
    tools = [{"type": "function", "function": _TOOL}]
    for chunk in _client(url).chat.completions.create(model="m", messages=messages, tools=tools, stream=True):
        delta = chunk.choices[0].delta
        reply["content"] += delta.content or ""
        reply["tool_calls"] += [call.model_dump(exclude={"index"}) for call in delta.tool_calls or ()]
    return reply


@cache
def _client(url):
    import openai

    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
