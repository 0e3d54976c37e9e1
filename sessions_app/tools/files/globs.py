"""The `glob` argument of the tools: a pattern as in `.gitignore` with braces, as in ripgrep."""

import unicodedata
from collections.abc import Callable

from sessions_app.tools.base import InvalidArguments
from sessions_app.tools.files.walk import matchable

MOST_ALTERNATIVES = 200


def matcher(glob: str) -> Callable[[str], bool]:
    import bracex
    import re2
    from pathspec import PathSpec

    if glob in ("", "*"):
        return lambda _: True
    is_negated = glob.startswith("!")
    try:
        choices = bracex.expand(_composed(glob.removeprefix("!")), keep_escapes=True, limit=MOST_ALTERNATIVES)
        # RE2 takes linear time, and a model writes these patterns.
        patterns = PathSpec.from_lines("gitignore", list(map(_as_line, choices)), backend="re2")
    except (ValueError, bracex.ExpansionLimitException, re2.error) as error:
        raise InvalidArguments(
            f"`glob` is not valid, or has more than {MOST_ALTERNATIVES} alternatives. Write it like *.py, "
            "*.{js,css} or src/**/*.js."
        ) from error
    return lambda path: patterns.match_file(_composed(matchable(path))) != is_negated


def _as_line(choice: str) -> str:
    if choice.startswith("./"):
        return choice[1:]
    return f"\\{choice}" if choice.startswith(("#", "!")) else choice


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
