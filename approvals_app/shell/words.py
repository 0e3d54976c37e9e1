"""The value that bash gives a word, worked out from its text alone."""

import re

from approvals_app.shell.syntax import Word

KEYWORDS = {"if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "esac", "in",
            "select", "function", "!", "{", "}", "[[", "]]"}  # fmt: skip

_PIECE = re.compile(
    r"""
      '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\$`]|\\.|\$(?=["|)/ ]))*+)"
    | \\(?P<escaped>[^\n])
    | (?P<pattern>[*?\[])
    | (?P<braces>\{\}|(?<=[@^])\{[\w-]+\})
    | (?P<plain>[^\x00-\x20\x7f'"\\$`*?\[{;&|<>()]+)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')


def word_of(text: str) -> Word:
    if text in ("[", "[["):
        return Word(text)
    value, position, is_pattern, braces = [], 0, False, 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece or not piece.lastgroup:
            return Word(text, "unknown")
        found = piece[piece.lastgroup]
        value.append(_ESCAPE_IN_QUOTES.sub(r"\1", found) if piece.lastgroup == "double" else found)
        is_pattern |= piece.lastgroup == "pattern"
        braces += piece.lastgroup == "braces"
        position = piece.end()
    # `{}` and git's `@{u}` are literal on their own, but can open a brace expansion: `x{},y}`.
    if 0 < braces < text.count("}"):
        return Word(text, "unknown")
    return Word("".join(value), "pattern" if is_pattern else "literal")
