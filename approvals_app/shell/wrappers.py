"""Programs that run another command named in their arguments, which no parser looks inside."""

import re
from collections.abc import Iterator

from approvals_app.shell.syntax import Part, Word

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "csh", "tcsh", "fish"})

_WRAPPERS = frozenset({
    ".", "alias", "builtin", "busybox", "bwrap", "chroot", "chrt", "command", "compgen", "coproc", "doas",
    "enable", "env", "eval", "exec", "fakeroot", "fc", "flock", "hash", "ionice", "jobs", "ltrace", "nice",
    "nohup", "nsenter", "parallel", "pkexec", "runuser", "script", "setarch", "setpriv", "setsid", "source",
    "ssh", "stdbuf", "strace", "su", "sudo", "taskset", "time", "timeout", "trap", "unshare", "watch",
    "xargs",
})  # fmt: skip
_ASSIGNERS = frozenset({
    "declare", "export", "getopts", "let", "local", "mapfile", "read", "readarray", "readonly", "set",
    "shopt", "typeset", "unset",
})  # fmt: skip
# With these options bash evaluates an array subscript in the next argument, even a quoted one.
_NAMES_A_VARIABLE = {"printf": "v", "test": "vR", "[": "vR", "wait": "p"}
# `printf %n PATH` assigns to PATH.
_STORES_A_COUNT = re.compile(r"%[-+ #'0-9.*hjlLtz]*n")
_STRICT_MODE = re.compile(r"(?: [-+](?:[eux]+|[eux]*o pipefail))+")
_FIND_RUNS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
# How many of a wrapper's arguments are tried as the start of the command that it runs.
_LOOK_AHEAD = 12


def obstacle(part: Part) -> str:
    if is_wrapper(part):
        return f"runs another command through {part.program}"
    if part.program == "set" and _STRICT_MODE.fullmatch(" ".join(("", *part.arguments))):
        return ""
    if part.program in _ASSIGNERS or (
        part.program == "printf" and any(map(_STORES_A_COUNT.search, part.arguments))
    ):
        return "sets a variable"
    if letters := _NAMES_A_VARIABLE.get(part.program):
        option = re.compile(f"-[a-z]*[{letters}]")
        if any(word.kind != "literal" or option.match(word.text) for word in part.words[1:]):
            return "sets or evaluates a variable"
    return ""


def wrapped(part: Part) -> Iterator[tuple[Word, ...] | str]:
    """What a wrapper may run, as words or as a script. None of these guesses can allow a call."""
    if not is_wrapper(part):
        return
    words = part.words
    if part.program == "find":
        runs = [index + 1 for index, word in enumerate(words[:-1]) if word.text in _FIND_RUNS]
        yield from (words[index:] for index in runs[:_LOOK_AHEAD])
        return
    from_input = (Word("", "unknown"),) if part.program in ("xargs", "parallel") else ()
    for index, word in enumerate(words[1 : _LOOK_AHEAD + 1], start=1):
        if word.kind != "unknown" and re.search(r"[\s;|&]", word.text):
            yield word.text
        elif word.kind == "pattern" and not word.text.startswith("-"):
            # `tests/*` could name any program. That is enough for a quorum to apply, but not to refuse.
            yield (Word(word.text, "unknown"),)
        elif not word.text.startswith("-") and "=" not in word.text:
            yield words[index:] + from_input
            # That one is looked into in its turn; going on here too would double the work at each level.
            if is_wrapper(Part("", words[index:])):
                return


def is_wrapper(part: Part) -> bool:
    if part.program == "find":
        return any(word.may_be(option) for word in part.words for option in _FIND_RUNS)
    if part.program in SHELLS:
        # `sh deploy.sh` is a command like `./deploy.sh`. With options or no file, the script is elsewhere.
        script = part.words[1] if len(part.words) > 1 else Word("-")
        return script.kind != "literal" or bool(re.match(r"[-+]|.*\b(dev|proc)/", script.text))
    return part.program in _WRAPPERS
