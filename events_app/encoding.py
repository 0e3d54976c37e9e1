"""A payload to and from its stored text, with large content moved out into artifacts.

In stored text a string that starts with `artifact:` is always a reference: a real string that starts
that way is itself moved out, so nothing needs escaping.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from events_app import canonical
from events_app.common.masking import Secrets, clean, current_secrets
from events_app.common.values import JsonObject
from events_app.payloads import Payload

LARGE_TEXT = 1024

_MARK = "artifact:"
_REFERENCE = re.compile(r"artifact:(text|json):([0-9a-f]{64})")


@dataclass(frozen=True, slots=True)
class Encoded:
    """A payload ready to append. `payload` is what a later read gives, so it is safe to fold."""

    payload: Payload
    text: str
    artifacts: Mapping[str, bytes]


def encode(payload: Payload, secrets: Secrets | None = None) -> Encoded:
    given = payload.model_dump()
    cleaned = clean(given, secrets)
    if cleaned is not given and cleaned != given:
        payload = payload.model_validate(cleaned)
    stored, artifacts = payload.model_dump(mode="json"), dict[str, bytes]()
    apart = {name: _store_apart(stored.pop(name), artifacts) for name in payload.stored_apart}
    text = canonical.dumps(stored | apart)
    # Most payloads are too short to hold anything that must be moved out, and need no walk.
    if len(text) >= LARGE_TEXT or text.count(_MARK) > len(apart):
        text = canonical.dumps(_shrink(stored, artifacts) | apart)
    return Encoded(payload, text, artifacts)


def encode_all(payloads: Iterable[Payload]) -> list[Encoded]:
    secrets = current_secrets()
    return [encode(payload, secrets) for payload in payloads]


def address_of(value: Any) -> str:
    """The SHA-256 under which text, or JSON data, is kept when it is stored apart."""
    return hashlib.sha256(_content(value)).hexdigest()


def references(text: str) -> list[str]:
    """The addresses of the artifacts that a stored payload refers to."""
    if _MARK not in text:
        return []
    return list(dict.fromkeys(_addresses(json.loads(text))))


def spelled_in(text: str) -> list[str]:
    """A quick sieve for `references`: it gives all of those, and any that a longer string merely quotes."""
    return [address for _, address in _REFERENCE.findall(text)]


def decode(text: str, artifacts: Mapping[str, bytes]) -> JsonObject:
    """A stored payload with its artifacts put back. A reference to one not in `artifacts` stays as it is."""
    data: JsonObject = json.loads(text)
    return _expand(data, artifacts) if _MARK in text else data


def _content(value: Any) -> bytes:
    return (value if isinstance(value, str) else canonical.dumps(value)).encode()


def _store_apart(value: Any, artifacts: dict[str, bytes]) -> str:
    content = _content(value)
    address = hashlib.sha256(content).hexdigest()
    artifacts[address] = content
    return f"{_MARK}{'text' if isinstance(value, str) else 'json'}:{address}"


def _shrink(value: Any, artifacts: dict[str, bytes]) -> Any:
    if isinstance(value, str):
        stays = len(value) < LARGE_TEXT and not value.startswith(_MARK)
        return value if stays else _store_apart(value, artifacts)
    if isinstance(value, dict):
        return {key: _shrink(item, artifacts) for key, item in value.items()}
    if isinstance(value, list):
        return [_shrink(item, artifacts) for item in value]
    return value


def _addresses(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [address for item in value for address in _addresses(item)]
    found = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return [found[2]] if found else []


def _expand(value: Any, artifacts: Mapping[str, bytes]) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item, artifacts) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, artifacts) for item in value]
    if isinstance(value, str) and (found := _REFERENCE.fullmatch(value)) and found[2] in artifacts:
        content = artifacts[found[2]].decode()
        return content if found[1] == "text" else json.loads(content)
    return value
