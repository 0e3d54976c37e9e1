"""The commands that text may hold when it cannot be parsed, so that padding or a typo lifts no deny rule."""

import re
from itertools import dropwhile, islice

from approvals_app.shell.syntax import Part, Word
from approvals_app.shell.words import KEYWORDS
from approvals_app.shell.wrappers import is_wrapper

# More than the shell tool takes.
MAX_CHARACTERS = 128 * 1024
MAX_GUESSES = 5000

_QUOTING = re.compile(r"""\\\n|['"\\]""")
_SEPARATOR = re.compile(r"[\n;|()`]|(?<![<>])&")
_REDIRECT = re.compile(r"(?:\b[0-9])?[<>]+&?[ \t]*([^\s<>]*)")


def unreadable(text: str, obstacle: str) -> list[Part]:
    """A part that could be anything, then a guess for each stretch between separators. None can allow."""
    stretches = dict.fromkeys(map(str.strip, _SEPARATOR.split(_QUOTING.sub("", text[:MAX_CHARACTERS]))))
    guesses = (_guess(stretch, obstacle) for stretch in stretches if stretch)
    return [Part(text, (Word(text, "unknown"),), obstacle), *islice(guesses, MAX_GUESSES)]


def _guess(text: str, obstacle: str) -> Part:
    words = dropwhile(_comes_before_a_program, map(Word, _REDIRECT.sub(" ", text).split()))
    return Part(text, tuple(words), obstacle, tuple(_REDIRECT.findall(text)))


def _comes_before_a_program(word: Word) -> bool:
    text = word.text
    return text in KEYWORDS or "=" in text or text.startswith("-") or is_wrapper(Part(text, (word,)))
