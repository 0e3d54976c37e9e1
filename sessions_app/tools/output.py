"""A tool's output: whole for a stage, and shortened visibly for a model or a person.

Secrets are masked first, because a cut could leave half of one unrecognisable.
"""

import codecs
import io
import json
import re
from collections import deque
from typing import Any, Self

from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.common.visible_text import shortened
from sessions_app.tools.config import TOOLS
from workflows_app.expressions import unreadable

# The most characters that one value of a `tool` stage's output may have.
LARGEST_VALUE = 5 * 2**20
TOO_LARGE = f"it has more than {LARGEST_VALUE:,} characters; keep it in a file, or ask for less at a time"
NOT_UTF8 = "it is not UTF-8 text; convert it first, with iconv or base64 for example"

# The `surrogateescape` error handler decodes each byte that is not UTF-8 to one of these.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SPELLINGS = {0xDC00 + byte: f"⟨0x{byte:02X}⟩" for byte in range(0x80, 0x100)}


class Inexact(str):
    """Text that only stands for the real value. People and models may read it, and expressions may not."""

    reason: str
    # How many characters the real value has.
    length: int

    def __new__(cls, text: str, reason: str, length: int | None = None) -> Self:
        made = super().__new__(cls, text)
        made.reason, made.length = reason, length or len(text)
        return made

    def __add__(self, more: str) -> "Inexact":
        return Inexact(f"{self}{more}", self.reason, self.length + len(more))


class Cut(str):
    """The head and tail of a value, for a model. The executor keeps `whole`, so that the rest can be read."""

    whole: str
    # How many characters come before the gap.
    head: int


class Capture:
    """A stream of any length in bounded memory: all of it, or past `limit` characters its head and tail."""

    def __init__(self, limit: int) -> None:
        self._limit, self._half = limit, limit // 2
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._secrets = masking.current_secrets()
        values = sorted(self._secrets.values(), key=len, reverse=True)
        self._held_back = len(values[0]) - 1 if values else 0
        self._any_secret = re.compile("|".join(map(re.escape, values))) if values else None
        self._pending = ""
        self._head, self._tail = io.StringIO(newline=""), deque[str]()
        self._length = self._tail_length = 0
        self._is_utf8 = True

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
        kept = self._head.getvalue() + "".join(self._tail)
        if self._length > self._limit:
            return Inexact(shortened(kept, self._limit, self._length), TOO_LARGE, self._length)
        return kept if self._is_utf8 else Inexact(kept, NOT_UTF8)

    def _keep(self, text: str) -> None:
        text = spelled_out(masking.mask(text, self._secrets))
        self._is_utf8 &= not isinstance(text, Inexact)
        room = max(self._half - self._length, 0)
        self._length += len(text)
        self._head.write(text[:room])
        if rest := text[room:]:
            self._tail.append(rest)
            self._tail_length += len(rest)
            while self._tail_length - len(self._tail[0]) > self._half:
                self._tail_length -= len(self._tail.popleft())


def masked(text: str) -> str:
    return masking.mask(text, masking.current_secrets())


def spelled_out(text: str) -> str:
    """Text that was decoded with `surrogateescape`, with each byte that is not UTF-8 shown as ⟨0xF6⟩."""
    is_exact = text.isascii() or not _STRAY_BYTE.search(text)
    return text if is_exact else Inexact(text.translate(_SPELLINGS), NOT_UTF8)


def capped(text: str, limit: int | None = None) -> str:
    length = text.length if isinstance(text, Inexact) else None
    return shortened(masked(text), limit or TOOLS.current().max_output, length)


def pageable(text: str) -> str:
    """What `capped` gives, but with a way to read what it leaves out."""
    shown, limit = capped(text), TOOLS.current().max_output
    if len(whole := capped(text, LARGEST_VALUE)) <= limit:
        return shown
    cut = Cut(shown)
    cut.whole, cut.head = whole, limit // 2
    return cut


def capped_object(data: JsonObject) -> JsonObject:
    """`data` if it fits, and otherwise the head and tail of its JSON."""
    cleaned: JsonObject = masking.clean(data)
    text = _as_text(cleaned)
    return cleaned if len(text) <= TOOLS.current().max_output else {"text": pageable(text), "truncated": True}


def exact_only(output: JsonObject) -> JsonObject:
    """A result as a `tool` stage gives it: each value is either whole and exact, or listed as unreadable."""
    kept, listed = {}, {}
    for name, value in output.items():
        text = _as_text(value)
        if isinstance(text, Inexact):
            listed[name] = unreadable.entry(text.reason, capped(text))
        elif len(text) > LARGEST_VALUE:
            listed[name] = unreadable.entry(TOO_LARGE, capped(_as_text(masking.clean(value))))
        else:
            kept[name] = value
    return kept | ({unreadable.KEY: listed} if listed else {})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
