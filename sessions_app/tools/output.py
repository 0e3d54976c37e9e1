"""Capping output. Secrets are masked first, because a cut could leave half of one unrecognisable."""

import codecs
import json
import re

from events_app.common import masking
from events_app.common.values import JsonObject
from sessions_app.tools.config import TOOLS


class Capture:
    """The head and tail of a stream of any length, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._secrets = masking.current_secrets()
        values = sorted(self._secrets.values(), key=len, reverse=True)
        self._held_back = len(values[0]) - 1 if values else 0
        self._any_secret = re.compile("|".join(map(re.escape, values))) if values else None
        self._pending = self._head = self._tail = ""
        self._length = 0

    def feed(self, chunk: bytes) -> None:
        text = self._pending + self._decoder.decode(chunk)
        # The end may be the start of a secret, so it waits for the next chunk.
        settled = max(len(text) - self._held_back, 0)
        if self._any_secret:
            for found in self._any_secret.finditer(text):
                if found.start() < settled < found.end():
                    settled = found.end()
                    break
        self._keep(text[:settled])
        self._pending = text[settled:]

    def text(self) -> str:
        self._keep(self._pending + self._decoder.decode(b"", final=True))
        self._pending = ""
        return _joined(self._head, self._length - len(self._head) - len(self._tail), self._tail)

    def _keep(self, text: str) -> None:
        text = masking.mask(text, self._secrets)
        self._length += len(text)
        room = self._half - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-self._half :]


def masked(text: str) -> str:
    return masking.mask(text, masking.current_secrets())


def capped(text: str, limit: int | None = None) -> str:
    text, limit = masked(text), limit or TOOLS.current().max_output
    half = limit // 2
    return text if len(text) <= limit else _joined(text[:half], len(text) - 2 * half, text[-half:])


def capped_object(data: JsonObject) -> JsonObject:
    """`data` if it fits, and otherwise the head and tail of its JSON."""
    cleaned: JsonObject = masking.clean(data)
    text = json.dumps(cleaned, ensure_ascii=False)
    return cleaned if len(text) <= TOOLS.current().max_output else {"text": capped(text), "truncated": True}


def _joined(head: str, left_out: int, tail: str) -> str:
    return f"{head}\n[... {left_out:,} characters left out ...]\n{tail}" if left_out else head + tail
