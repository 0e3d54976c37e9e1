"""`correx doctor` takes each provider through a tool call and its result, as a session would."""

import time
from collections.abc import Iterator

from events_app.common.doctor import Finding
from events_app.payloads.inference import Usage
from sessions_app.inference import registry
from sessions_app.inference.base import Message, ModelRequest, Provider, ProviderError, Reply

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
        yield Finding(f"provider {name}", *_try_two_turns(registry.route(name)[0]))


def _try_two_turns(provider: Provider) -> tuple[bool, str]:
    started = time.monotonic()
    history = [Message("user", "Read the file notes.txt")]
    try:
        reply = _ask(provider, history)
    except ProviderError as error:
        return False, str(error)
    if not reply.calls:
        return False, f"{provider.model} answered in prose. Turn on tool calling in its server."
    if reply.calls[0].tool != _TOOL["name"] or "path" not in reply.calls[0].arguments:
        return False, f"{provider.model} made a call that does not fit the tool it was offered."
    history.append(Message("assistant", reply.text, reply.calls, reasoning=reply.reasoning))
    history += [Message("tool", "The meeting is at noon.", call_id=call.id) for call in reply.calls]
    try:
        reply = _ask(provider, history)
    except ProviderError as error:
        return False, f"{provider.model} made a tool call, but failed when given its result. {error}"
    if not (reply.text.strip() or reply.calls):
        return False, f"{provider.model} made a tool call, but said nothing when given its result."
    notes = [f"{provider.model} made a tool call and took its result in {time.monotonic() - started:.1f}s."]
    if reply.usage is None:
        notes.append("It reports no usage, so tokens are estimated.")
    if provider.cost_of(Usage()) is None:
        notes.append("It has no known price; set `prices` or `prices_of` to use a cost budget.")
    return True, " ".join(notes)


def _ask(provider: Provider, history: list[Message]) -> Reply:
    """The limits on size and time are the provider's own, because a model may think long first."""
    request = ModelRequest(
        "Use the tools that you are given.", tuple(history), (_TOOL,), provider.max_output_tokens
    )
    return provider.complete(request, on_text=lambda text: None, is_cancelled=lambda: False)
