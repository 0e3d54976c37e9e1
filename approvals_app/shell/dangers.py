"""What well-known commands do, in words for the person who decides. It informs; only the policy allows."""

import re
from collections.abc import Iterator

from approvals_app.shell.syntax import Part
from approvals_app.shell.wrappers import SHELLS
from events_app.payloads.calls import RiskLevel

Finding = tuple[RiskLevel, str]

_DOWNLOADERS = {"curl", "wget", "fetch", "aria2c", "http", "nc", "ncat"}
_DEPLOYERS = "terraform tofu pulumi kubectl helm"
_RUNS_ITS_INPUT = {*SHELLS, "eval", "source", "."}
_INTERPRETER = re.compile(r"python[0-9.]*|perl|ruby|node|php")
_EVERYTHING = re.compile(r"(/|~|\$HOME|\$\{HOME\}|\.|\.\.|\*)/?\*?|/[a-z]+/?\*?")
_CREDENTIALS = re.compile(
    r"(^|/)(\.env(\.[\w-]+)?|\.netrc|\.npmrc|\.pypirc|id_(rsa|ecdsa|ed25519)|credentials|shadow)$"
    r"|(^|/)\.(ssh|aws|gnupg|kube)(/|$)|\.(pem|key|p12)$"
)

# What a match means, the programs, and a pattern that must start one of their arguments. The first wins.
_KNOWN: list[tuple[RiskLevel, str, str, str]] = [
    ("high", "removes files recursively", "rm", r"-[a-zA-Z]*[rR]|--recursive"),
    ("high", "removes files recursively", "find", r"-delete"),
    ("medium", "removes files or their content", "rm rmdir unlink shred truncate", ""),
    ("high", "runs with raised privileges", "sudo su doas pkexec", ""),
    ("high", "changes permissions widely", "chmod chown chgrp", r"-[a-z]*R|--recursive|0?777|[ugoa]*\+s"),
    ("critical", "writes to a device", "dd", r"of=/dev/(?!null)"),
    ("critical", "formats or partitions a disk", "mkfs fdisk parted wipefs", ""),
    ("critical", "stops the machine", "shutdown reboot halt poweroff", ""),
    ("medium", "ends processes", "kill killall pkill", ""),
    ("high", "changes services or scheduled jobs", "crontab systemctl launchctl", ""),
    ("critical", "rewrites or deletes a remote branch", "git", r"push\b.* (-[a-z]*[fd] |[+:]\S)"),
    ("critical", "rewrites or deletes a remote branch", "git", r"push\b.* --(force|delete|mirror)"),
    ("high", "pushes to a remote repository", "git", r"push "),
    ("high", "discards work in git", "git", r"reset .*--hard|clean .*-[a-z]*f|branch .*-D"),
    ("high", "discards work in git", "git", r"checkout (\S+ )?(--|\.) "),
    ("high", "sends data over the network", "curl wget", r"-[dFT]|--(data|form|json|upload|post)"),
    ("high", "sends data over the network", "curl", r"(-X|--request) ?(POST|PUT|PATCH|DELETE)"),
    ("medium", "uses the network", "curl wget", ""),
    ("high", "connects to another machine", "ssh scp sftp nc ncat socat telnet", ""),
    ("high", "publishes a release", "npm pnpm yarn cargo uv twine gem docker", r"(publish|upload|push) "),
    ("medium", "installs packages", "pip pip3 uv npm pnpm yarn cargo gem apt apt-get", r"(install|add|i) "),
    ("critical", "destroys infrastructure", _DEPLOYERS, r"(destroy|delete|uninstall) "),
    ("high", "changes infrastructure", _DEPLOYERS, r"(apply|up|upgrade|install|scale) "),
    ("critical", "deletes data in a database", "psql mysql sqlite3", r"(?i:drop|truncate|delete from) "),
]
_CHECKS = [(level, why, names.split(), re.compile(f" (?:{start})")) for level, why, names, start in _KNOWN]
# Enough for any real options, and it bounds the patterns' backtracking.
_SEARCHED = 1000


def looks_like_credentials(path: str) -> bool:
    return bool(_CREDENTIALS.search(path[-_SEARCHED:]))


def findings(part: Part) -> Iterator[Finding]:
    program = "mkfs" if part.program.startswith("mkfs.") else part.program
    arguments = f" {' '.join(part.arguments)[:_SEARCHED]} "
    for level, why, programs, pattern in _CHECKS:
        if program in programs and pattern.search(arguments):
            yield level, why
            if program == "rm" and level == "high" and any(map(_EVERYTHING.fullmatch, part.arguments)):
                yield "critical", "removes a whole workspace, home or system folder"
            break
    if part.fed_by & _DOWNLOADERS:
        if program in _RUNS_ITS_INPUT:
            yield "critical", "pipes a download into a shell"
        elif _INTERPRETER.fullmatch(program) and part.arguments[:1] in ((), ("-",)):
            yield "critical", "pipes a download into an interpreter"
    if any(map(looks_like_credentials, (*part.arguments, *part.files))):
        yield "high", "names a file that may hold credentials"
    if any(file.startswith(("/dev/tcp/", "/dev/udp/")) for file in part.files):
        yield "high", "connects to another machine"
