"""Where a policy came from: when its file was saved and, in a git checkout, by which commit."""

import os
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from events_app.common.values import JsonObject

SECONDS = 5


def of(path: Path, text: str) -> JsonObject:
    """The fields for its `PolicyChanged`. What cannot be found out is left out, and stops no call."""
    origin: JsonObject = {}
    with suppress(OSError, RuntimeError, subprocess.SubprocessError, ValueError):
        file = path.resolve()
        origin["saved_at"] = datetime.fromtimestamp(file.stat().st_mtime, UTC)
        last = _git(
            file, "log", "-1", "--no-show-signature", "--format=%H%x00%P%x00%an <%ae>", "--", file.name
        )
        commit, parents, author = last.strip().split("\0")
        committed = _git(file, "cat-file", "blob", f"{commit}:./{file.name}").removeprefix("\N{BOM}")
        # A shallow clone's oldest commit seems to have written every file.
        is_cut_off = not parents and _git(file, "rev-parse", "--is-shallow-repository").strip() == "true"
        origin |= {
            "commit": commit,
            "author": "" if is_cut_off else author[:300],
            "is_uncommitted": committed.splitlines() != text.splitlines(),
        }
    return origin


def _git(file: Path, *arguments: str) -> str:
    # The checkout often belongs to whoever deploys it, who decides the whole policy anyway.
    command = ["git", "-c", "safe.directory=*", "--literal-pathspecs", *arguments]
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_ALLOW_PROTOCOL": "none"}
    done = subprocess.run(
        command,
        cwd=file.parent,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SECONDS,
        check=True,
    )
    return done.stdout.decode(errors="replace")
