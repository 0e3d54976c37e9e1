"""What well-known commands do, in words for the person who decides. It informs; only the policy allows."""

import re
from collections.abc import Iterator

from approvals_app.shell.parts import Part
from approvals_app.shell.wrappers import SHELLS
from events_app.payloads.calls import RiskLevel

Finding = tuple[RiskLevel, str]

_DOWNLOADERS = {"curl", "wget", "fetch", "aria2c", "http", "nc", "ncat"}
_RUNS_ITS_INPUT = {*SHELLS, "eval", "source", "."}
_INTERPRETER = re.compile(r"python[0-9.]*|perl|ruby|node|php")
_EVERYTHING = re.compile(r"(/|~|\$HOME|\$\{HOME\}|\.|\.\.|\*)/?\*?|/[a-z]+/?\*?")
_CREDENTIALS = re.compile(
    r"(^|/)(\.env(\.[\w-]+)?|\.netrc|\.npmrc|\.pypirc|id_(rsa|ecdsa|ed25519)|credentials|shadow)$"
    r"|(^|/)\.(ssh|aws|gnupg|kube)(/|$)|\.(pem|key|p12)$"
)

# Programs, a pattern for their arguments joined by spaces, and what a match means.
_KNOWN: list[tuple[str, str, RiskLevel, str]] = [
    ("rm", r"(^| )(-[a-zA-Z]*[rR]|--recursive)", "high", "removes files recursively"),
    ("rm rmdir unlink shred truncate", "", "medium", "removes files or their content"),
    ("find", r"(^| )-delete", "high", "removes files recursively"),
    ("sudo su doas pkexec", "", "high", "runs with raised privileges"),
    ("chmod chown chgrp", r"(^| )(-[a-zA-Z]*R|--recursive|0?777|[ugoa]*\+s)", "high", "changes permissions widely"),
    ("dd", r"(^| )of=/dev/(?!null)", "critical", "writes to a device"),
    ("mkfs fdisk parted wipefs", "", "critical", "formats or partitions a disk"),
    ("shutdown reboot halt poweroff", "", "critical", "stops the machine"),
    ("kill killall pkill", "", "medium", "ends processes"),
    ("crontab systemctl launchctl", "", "high", "changes services or scheduled jobs"),
    ("git", r"(^| )push\b.* (-[a-z]*[fd]\b|--force|--delete|--mirror|[+:]\S)", "critical", "rewrites or deletes a remote branch"),
    ("git", r"(^| )push( |$)", "high", "pushes to a remote repository"),
    ("git", r"(^| )(reset .*--hard|clean .*-[a-z]*f|checkout (\S+ )?(--|\.)( |$)|branch .*-D)", "high", "discards work in git"),
    ("curl wget", r"(^| )(-[dFT]|--(data|form|json|upload|post)|(-X|--request) ?(POST|PUT|PATCH|DELETE))", "high", "sends data over the network"),
    ("curl wget", "", "medium", "uses the network"),
    ("ssh scp sftp nc ncat socat telnet", "", "high", "connects to another machine"),
    ("pip pip3 uv npm pnpm yarn cargo gem go apt apt-get brew", r"(^| )(install|add|i)( |$)", "medium", "installs packages"),
    ("npm pnpm yarn cargo uv twine gem docker", r"(^| )(publish|upload|push)( |$)", "high", "publishes a release"),
    ("terraform tofu pulumi kubectl helm", r"(^| )(destroy|delete|uninstall)( |$)", "critical", "destroys infrastructure"),
    ("terraform tofu pulumi kubectl helm", r"(^| )(apply|up|upgrade|install|scale)( |$)", "high", "changes infrastructure"),
    ("psql mysql sqlite3", r"(?i)\b(drop|truncate|delete from)\b", "critical", "deletes data in a database"),
]  # fmt: skip
_CHECKS = [(set(names.split()), re.compile(pattern), level, why) for names, pattern, level, why in _KNOWN]
# Enough for any real options, and it bounds the patterns' backtracking.
_SEARCHED = 1000


def looks_like_credentials(path: str) -> bool:
    return bool(_CREDENTIALS.search(path[-_SEARCHED:]))


def findings(part: Part) -> Iterator[Finding]:
    program = "mkfs" if part.program.startswith("mkfs.") else part.program
    arguments = " ".join(part.arguments)[:_SEARCHED]
    known = next(
        (
            (level, why)
            for names, pattern, level, why in _CHECKS
            if program in names and pattern.search(arguments)
        ),
        None,
    )
    if known:
        yield known
    if program == "rm" and known and known[0] == "high" and any(map(_EVERYTHING.fullmatch, part.arguments)):
        yield "critical", "removes a whole workspace, home or system folder"
    if part.fed_by & _DOWNLOADERS:
        if program in _RUNS_ITS_INPUT:
            yield "critical", "pipes a download into a shell"
        elif _INTERPRETER.fullmatch(program) and part.arguments[:1] in ((), ("-",)):
            yield "critical", "pipes a download into an interpreter"
    if any(map(looks_like_credentials, (*part.arguments, *part.files))):
        yield "high", "names a file that may hold credentials"
    if any(file.startswith(("/dev/tcp/", "/dev/udp/")) for file in part.files):
        yield "high", "connects to another machine"
