"""What a provider's `base_url` says about where its requests go, and in which API."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

Api = Literal["chat", "responses", "messages"]

_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_ROUTES: dict[Api, str] = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
# The values of OpenTelemetry's `gen_ai.provider.name`, by a pattern for the end of the host.
_VENDORS = {
    r"\.anthropic\.com": "anthropic",
    r"\.generativelanguage\.googleapis\.com": "gcp.gemini",
    r"[.-]aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"\.bedrock[\w-]*\.[\w-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"\.cohere\.(ai|com)": "cohere",
    r"\.deepseek\.com": "deepseek",
    r"\.groq\.com": "groq",
    r"\.mistral\.ai": "mistral_ai",
    r"\.perplexity\.ai": "perplexity",
    r"\.x\.ai": "x_ai",
}


@dataclass(frozen=True)
class Address:
    api: Api
    # What a route such as `/models` is added to.
    root: str
    host: str
    # Sent with every request. It holds Azure's `api-version`, or nothing.
    query: dict[str, str]

    @property
    def is_azure(self) -> bool:
        return self.host.endswith(_AZURE_HOSTS) or bool(self.query)

    @property
    def is_openai(self) -> bool:
        """Whether OpenAI or Azure OpenAI serves it. Azure's `/models` serves other makers' models."""
        is_theirs = self.host.endswith((".openai.com", *_AZURE_HOSTS))
        return is_theirs and not self.root.endswith("/models")

    @property
    def vendor(self) -> str:
        """Whose service this is or, at an address that does not say, whose API it speaks."""
        if self.host.endswith(_AZURE_HOSTS):
            return "azure.ai.openai" if self.is_openai and self.api != "messages" else "azure.ai.inference"
        known = (name for host, name in _VENDORS.items() if re.search(f"{host}$", f".{self.host}"))
        return next(known, "anthropic" if self.api == "messages" else "openai")


def address_of(base_url: str, api: Api | None) -> Address:
    """Read a provider's address. If `api` is None, the address decides between OpenAI's two APIs."""
    parts = urlsplit(base_url)
    host, path, query = parts.hostname or "", parts.path.rstrip("/"), dict(parse_qsl(parts.query))
    # Azure's portal shows a deployment's address with its route, and people paste that.
    for named, route in _ROUTES.items():
        if path.endswith(route) and (named == "messages") == (api == "messages"):
            path, api = path.removesuffix(route), api or named
    if api == "messages":
        path = f"{path.removesuffix('/v1')}/v1"
    elif host.endswith(_AZURE_HOSTS) and not path:
        path = "/openai" if query else "/openai/v1"
    origin = f"{parts.scheme}://{parts.netloc}"
    chat = Address("chat", origin + path, host, query)
    # Azure serves only chat completions under a deployment's own path.
    before, deployment, _ = path.partition("/openai/deployments/")
    if api == "responses" and deployment:
        path = f"{before}/openai"
    return Address(
        api or ("responses" if chat.is_openai and not deployment else "chat"), origin + path, host, query
    )
