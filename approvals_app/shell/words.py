"""The value that bash gives a word, worked out from its text alone."""

import re

from approvals_app.shell.parts import Word

_PIECE = re.compile(
    r"""
      '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\$`]|\\.|\$(?="))*+)"
    | \\(?P<escaped>[^\n])
    | (?P<pattern>[*?\[])
    | (?P<plain>\{\}|[^\x00-\x20\x7f'"\\$`*?\[{;&|<>()]+)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')


def word_of(text: str) -> Word:
    value, position, is_pattern = [], 0, False
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece or not piece.lastgroup:
            return Word(text, "unknown")
        found = piece[piece.lastgroup]
        value.append(_ESCAPE_IN_QUOTES.sub(r"\1", found) if piece.lastgroup == "double" else found)
        is_pattern |= piece.lastgroup == "pattern"
        position = piece.end()
    # `{}` is literal on its own, as `find` uses it, but can open a brace expansion: `x{},y}`.
    if "{}" in value and text.count("}") > value.count("{}"):
        return Word(text, "unknown")
    return Word("".join(value), "pattern" if is_pattern else "literal")
