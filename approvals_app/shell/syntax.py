"""What a command line is made of."""

import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal


@dataclass(frozen=True)
class Word:
    """A `pattern` is expanded against file names. An `unknown` word could turn into anything."""

    text: str
    kind: Literal["literal", "pattern", "unknown"] = "literal"

    def may_be(self, text: str) -> bool:
        """Whether it is `text`, or would be if a file had that name."""
        if self.kind != "pattern":
            return self.text == text
        # Bash has more kinds of bracket expression than `fnmatch`, so one stands for anything.
        before, bracket, rest = self.text.partition("[")
        return fnmatchcase(text, f"{before}*{rest.rpartition(']')[2]}" if bracket else before)


@dataclass(frozen=True)
class Part:
    """One simple command, or one construct around others."""

    text: str
    words: tuple[Word, ...] = ()
    # Why no allow rule can match it, as the end of a sentence: "redirects to a file".
    obstacle: str = ""
    # The files that it is redirected to or from.
    files: tuple[str, ...] = ()
    # The programs whose output reaches it, through a pipe or a substitution.
    fed_by: frozenset[str] = frozenset()

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0].text) if self.words else ""

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(word.text for word in self.words[1:])
