"""Text for a person to read: cut to size, and with no character that could hide, move or recolour it."""

import re
import unicodedata
from collections.abc import Callable

QUOTED_LENGTH = 120

_BEYOND_PLAIN = re.compile(r"[^\t\n -~]")
# Unicode calls these letters, marks or symbols, but they are drawn as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI_STYLE = "\ufe0f"


def label(character: str) -> str:
    return f"⟨U+{ord(character):04X}⟩"


def reveal(text: str, show: Callable[[str], str] = label) -> str:
    """The text with each control or invisible character, but for tab and line feed, replaced by `show`."""

    def replace(found: re.Match[str]) -> str:
        before = text[max(found.start() - 1, 0) : found.start()]
        return show(found[0]) if _is_hidden(found[0], before) else found[0]

    return _BEYOND_PLAIN.sub(replace, text)


def _is_hidden(character: str, before: str) -> bool:
    if character == _EMOJI_STYLE and before and unicodedata.category(before) == "So":
        return False
    return not character.isprintable() or _BLANK.match(character) is not None


def quoted(text: str) -> str:
    """Other people's text on one short line, for use inside a sentence of ours."""
    line = " ".join(text[: 4 * QUOTED_LENGTH].split())
    is_cut = len(line) > QUOTED_LENGTH or len(text) > 4 * QUOTED_LENGTH
    return f"`{line[:QUOTED_LENGTH]}…`" if is_cut else f"`{line}`"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clipped(text: str, limit: int) -> str:
    """Keep the head of a text, `limit` characters at most. An ellipsis is the last, if it was cut."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def shortened(text: str, limit: int, length: int | None = None) -> str:
    """Keep the head and tail of a text, `limit` characters at most, and count those between them.

    `length` is that of the original, if `text` has lost its middle already.
    """
    length, half = length or len(text), limit // 2
    if length <= limit:
        return text
    return f"{text[:half]}\n[... {length - 2 * half:,} characters left out ...]\n{text[-half:]}"
