"""Patterns that would load but match nothing. Each is a fault that gives the right spelling."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from pathspec import PathSpec

# A space may be part of a name, so it separates only where a new pattern plainly begins.
_BETWEEN_PATHS = re.compile(r"(?<!\[)\s*[,;|\n]\s*(?!\])|\s+(?=\*\*?[./]|[./]\w)|(?<=\*\*)\s+")
_OF_THE_MACHINE = re.compile(
    r"~/|\$\{?[A-Z_]+\}?/|[A-Za-z]:/|/(home|Users|root|srv|mnt|opt|var|tmp|usr|private)/[^/*]+/(?=.)"
)
_OPERATORS = {"&&", "||", "|", ">", ">>", "<"}


def path_pattern(text: str) -> str:
    if text.startswith(("!", "#")):
        raise ValueError(f"must not start with {text[0]}: write another rule, or put a backslash before it")
    if "\\" in text[1:] or ".." in text.split("/"):
        raise ValueError("must be relative to the workspace, with / between folders and no ..")
    if re.search(r"\{[^{},]*,.*\}", text):
        raise ValueError('braces are not expanded: give a list, such as ["*.pem", "*.key"]')
    if len(several := _BETWEEN_PATHS.split(text)) > 1:
        raise ValueError(f"is read as one name: write {_as_list(several)}, or [,] for a comma in a name")
    if text.startswith("^") or text.endswith("$"):
        raise ValueError('is not a regular expression: write a pattern as in .gitignore, such as "*.pem"')
    text = re.sub(r"/(\.?/)+", "/", text)
    text = "**" if text in (".", "./", "/") else text.removeprefix(".") if text.startswith("./") else text
    PathSpec.from_lines("gitignore", [text])
    return text


def past(folder: str, pattern: str) -> str | None:
    """The rest of a pattern that begins with a folder's absolute path. A `*` may stand for an inner name."""
    names, parts = folder.rstrip("/").split("/"), pattern.split("/")
    start, rest = parts[: len(names)], "/".join(parts[len(names) :])
    if len(names) < 2 or len(start) < len(names) or start[:2] != names[:2]:
        return None
    is_wild = bool(rest) and "**" not in start and all(map(fnmatchcase, names, start))
    return rest if start == names or is_wild else None


def why_absolute(pattern: str, workspaces: Iterable[str]) -> str | None:
    """Say how to respell a pattern that begins at the top of the machine, and not of the workspace."""
    for folder in sorted(workspaces, key=len, reverse=True):
        if (inside := past(folder, pattern)) is not None:
            anchor = "/" if inside.strip("*") and "/" not in inside.rstrip("/") else ""
            return f'must be relative to the workspace: write "{anchor}{inside or "**"}"'
    if not _OF_THE_MACHINE.match(pattern):
        return None
    inside = f', or "{pattern[1:]}" for such a folder inside it' if pattern.startswith("/") else ""
    return f'must be relative to the workspace, such as "deploy/**"{inside}'


def limit(given: object) -> object:
    if type(given) not in (int, float) or not 0 <= given < 1e30:  # type: ignore[operator]
        raise ValueError("must be a number that is not negative, with no quotes, such as 1000")
    return given


def name_pattern(text: str) -> str:
    if len(several := re.split(r"[,;|\n]", text.strip("{}()"))) > 1:
        raise ValueError(f"is read as one name: write {_as_list(several)}")
    if re.search(r"\.[*+]|^\^|\$$", text) and not re.fullmatch(r"[\w.:/ -]+\.\*", text):
        raise ValueError('is not a regular expression: write * for any characters, such as "git__*"')
    if found := re.fullmatch(r"\w+\((.+?)(?::\*)?\)", text):
        raise ValueError(f"must be only a name: for a command write prefix = {_as_list(found[1].split())}")
    return text


def meant(name: str, known: Collection[str]) -> str | None:
    """Give the known name that differs from this one only in case, spacing or punctuation."""
    if name in known or set(name) & set("*?["):
        return None
    return next((other for other in sorted(known) if _letters(other) == _letters(name)), None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def host_pattern(text: str) -> str:
    if re.search(r"[/\s,;|@{]|^\.|^\[.*\]$", text) or text.count(":") == 1:
        raise ValueError('must be one host name, such as "*.example.com", with no scheme, port or path')
    return text.lower().rstrip(".").encode("idna").decode()


def prefix_words(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words[0].split()) != 1 or any(re.search(r"^\S+ +-|^-[\w-]+ ", word) for word in words):
        raise ValueError(f"each word needs its own quotes: write {_as_list(' '.join(words).split())}")
    if operator := next((word for word in words if word in _OPERATORS), None):
        raise ValueError(f"each command is judged alone, so {operator} never matches: write a rule for each")
    return words


def _as_list(items: Iterable[str]) -> str:
    return json.dumps([name for item in items if (name := item.strip(" []'\""))], ensure_ascii=False)
