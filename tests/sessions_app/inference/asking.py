import tomllib

from sessions_app.inference.base import Message, ModelRequest
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.registry import provider_for

TOOLS = tuple(
    {"name": name, "description": f"Does {name}.", "parameters": {"type": "object", "properties": {}}}
    for name in ("read_file", "list_dir")
)
KINDS = ["openai", "responses", "anthropic"]
HELLO = (Message("user", "Hello"),)


def provider_on(server, kind="openai", **keys):
    config = ProviderConfig(**tomllib.loads(server.config(kind=kind, **keys))["providers"]["local"])
    return provider_for("local", config)


def ask(
    provider,
    messages=HELLO,
    *,
    tools=TOOLS,
    on_text=lambda text: None,
    is_cancelled=lambda: False,
    max_output_tokens=100,
):
    request = ModelRequest("Be brief.", tuple(messages), tools, max_output_tokens)
    return provider.complete(request, on_text=on_text, is_cancelled=is_cancelled)
