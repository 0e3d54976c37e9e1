"""Where a path of an agent's call lies. The files are on the agent's machine, so only names are compared."""

import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote

from events_app.payloads.governed import CallReceived

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
# The hook says where its user's home is. These are for other callers, and for other people's homes.
_USUAL_HOME = r"(/mnt/[a-z]|/[a-z]:|/var)?/((home|users)/[^/]+|root)"
_ABOVE_HOMES = re.compile(r"(/mnt|/mnt/[a-z]|/[a-z]:|/var)?(/home|/users)?/?", re.IGNORECASE)
# Where in a home folder programs keep their tokens, histories and cookies.
_SETTINGS = r"/(\.[^/]+|library|appdata|snap)(?=/|$)"
_KEYS = re.compile(
    r"/(\.(ssh|aws|gnupg|kube|netrc|git-credentials|correx)|id_(rsa|ecdsa|ed25519))(/|$)", re.I
)


class Places:
    """Gives a path inside the project's root relative to it, and any other so that `is_outside` tells."""

    def __init__(self, call: CallReceived) -> None:
        self._is_gemini = call.agent == "gemini"
        self._on_windows = bool(_DRIVE.match(call.root))
        self._links = call.links
        self.root = self._absolute(call.root, "") if call.root else ""
        self._real_root = self._absolute(call.links.get(call.root, call.root), "") if call.root else ""
        self._cwd = self._absolute(call.cwd, self.root) if call.cwd else self.root
        self.cwd = self._relative(self._absolute(call.links.get(call.cwd, self._cwd), ""))
        self._home = self._absolute(call.links["~"], "") if "~" in call.links else ""
        self._any_home = "|".join(filter(None, (_USUAL_HOME, re.escape(self._home.rstrip("/")))))

    def of(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Each file that these paths may mean: as named, where its links lead, and as the agent reads it."""
        found = []
        for path in paths:
            named = [self._relative(self._absolute(each, self._cwd)) for each in self.spellings(path)]
            if real := self._links.get(path):
                found.append(self._relative(self._absolute(real, "")))
            found += named
        return tuple(dict.fromkeys(found))

    def is_private(self, found: str) -> bool:
        """Whether a path that `of` gave is a person's keys or settings, which are part of no project."""
        for root, whole in self._in_full(found):
            settings = re.match(f"({self._any_home}){_SETTINGS}", whole, re.IGNORECASE)
            # A root inside such a folder was chosen on purpose, as when someone works on their editor's.
            if _KEYS.search(whole) or (settings and not root.startswith(settings[0])):
                return True
        return False

    def holds_a_home(self, found: str) -> bool:
        return any(
            re.fullmatch(self._any_home, whole, re.IGNORECASE)
            or _ABOVE_HOMES.fullmatch(whole)
            or self._home.startswith(f"{whole}/")
            for _, whole in self._in_full(found)
        )

    def spellings(self, path: str) -> tuple[str, ...]:
        """Gemini decodes a path as it would an address, and drops a leading `@`. Claude Code trims one."""
        read_as = unquote(path.replace("\0", "")).removeprefix("@") if self._is_gemini else path.strip()
        return tuple(dict.fromkeys((read_as, path)))

    def _in_full(self, found: str) -> set[tuple[str, str]]:
        return {(root, self._absolute(found, root)) for root in (self.root, self._real_root) if root}

    def _absolute(self, path: str, base: str) -> str:
        path = path.removeprefix("file://")
        if self._on_windows or _DRIVE.match(path):
            path = (f"/{path[0].lower()}{path[1:]}" if path[1:2] == ":" else path).replace("\\", "/")
        if path.startswith("~"):
            # Not normalised, or `~/../x` would pass for a file in the root.
            return path
        return re.sub(r"^//", "/", posixpath.normpath(posixpath.join(base, path)))

    def _relative(self, path: str) -> str:
        for root in filter(None, (self.root, self._real_root)):
            if f"{path}/".startswith(f"{root.rstrip('/')}/"):
                return posixpath.relpath(path, root)
        return path
