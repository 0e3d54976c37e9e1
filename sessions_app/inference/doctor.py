"""`correx doctor` asks each provider for a tool call, since an agent is useless without them."""

import time
from collections.abc import Iterator

from events_app.common.doctor import Finding
from events_app.payloads.inference import Usage
from sessions_app.inference import registry
from sessions_app.inference.base import Message, ModelRequest, Provider, ProviderError

PATIENCE_SECONDS = 120
# Enough for a model that thinks first.
MAX_OUTPUT_TOKENS = 2048

# The call is only looked at, never run.
_TOOL = {
    "name": "read_file",
    "description": "Read a text file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


def check_providers() -> Iterator[Finding]:
    names = registry.names()
    if not names:
        yield Finding("providers", True, "None is configured, so only workflows with no agent stage can run.")
    for name in names:
        yield Finding(f"provider {name}", *_try_a_call(registry.route(name)[0]))


def _try_a_call(provider: Provider) -> tuple[bool, str]:
    prompt = (Message("user", "Read the file notes.txt"),)
    request = ModelRequest("", prompt, (_TOOL,), min(provider.max_output_tokens, MAX_OUTPUT_TOKENS))
    started = time.monotonic()
    try:
        reply = provider.complete(
            request,
            on_text=lambda text: None,
            is_cancelled=lambda: time.monotonic() - started > PATIENCE_SECONDS,
        )
    except ProviderError as error:
        return False, f"No reply within {PATIENCE_SECONDS}s." if error.reason == "cancelled" else str(error)
    if not reply.calls:
        return False, f"{provider.model} answered in prose. Turn on tool calling in its server."
    if reply.calls[0].tool != _TOOL["name"] or "path" not in reply.calls[0].arguments:
        return False, f"{provider.model} made a call that does not fit the tool it was offered."
    notes = [f"{provider.model} made a tool call in {time.monotonic() - started:.1f}s."]
    if reply.usage is None:
        notes.append("It reports no usage, so tokens are estimated.")
    if provider.cost_of(Usage()) is None:
        notes.append("It has no known price; set `prices` to use a cost budget.")
    return True, " ".join(notes)
