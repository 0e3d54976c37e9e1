"""Planning folders: where agents keep their artifacts, and where a copy of the session is left for them."""

import fcntl
import os
from itertools import islice
from pathlib import Path
from uuid import UUID

from django.conf import settings

from events_app.payloads.guided import Planning
from sessions_app import stand_ins
from sessions_app.guided import reports, state_cache
from sessions_app.guided.calls import as_text
from workflows_app.guided.config import GUIDED, GuidedSettings, configured_path

STATE_FILE = "session.json"
# Workflows commit this file beside the state, so it has to exist.
SEAL_FILE = ".session-token"

_IN_CHECKOUT = ".engineering/artifacts/planning"
_FILES_LISTED = 1000
_SEAL_NOTE = b"session.json is a copy. Correx seals the session in its log.\n"


def new(slug: str, repo: str | None, keeper: UUID) -> Planning:
    # A case must not write to the folders that the config names.
    guided = GuidedSettings() if stand_ins.world else GUIDED.current()
    if repo in guided.checkouts:
        root = configured_path(guided.checkouts[repo]) / _IN_CHECKOUT
    elif guided.planning_dir:
        root = configured_path(guided.planning_dir)
    else:
        root = Path(settings.CORREX_DATA_DIR, "planning")
    return Planning(slug=slug, folder=os.path.normpath(root / slug), keeper=keeper)


def artifact_files(planning: Planning) -> list[str]:
    try:
        with os.scandir(planning.folder) as listing:
            names = [entry.name for entry in islice(listing, _FILES_LISTED) if entry.is_file()]
    except OSError:
        return []
    return [name for name in names if name != STATE_FILE and name[0] != "." and name.isprintable()]


def export(planning: Planning) -> None:
    """Write the copy as of now. Correx never reads it back."""
    Path(planning.folder).mkdir(parents=True, exist_ok=True)
    # Agents write in here too, so no link of theirs is followed.
    folder = os.open(planning.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # Read under the lock, so that of two writers the later one has the newer state.
        fcntl.flock(folder, fcntl.LOCK_EX)
        content = (
            as_text(reports.saved(state_cache.by_id(planning.keeper), state_cache.by_id)) + "\n"
        ).encode()
        _replace(folder, STATE_FILE, content)
        if not os.access(SEAL_FILE, os.F_OK, dir_fd=folder):
            _replace(folder, SEAL_FILE, _SEAL_NOTE)
    finally:
        os.close(folder)


def _replace(folder: int, name: str, content: bytes) -> None:
    draft = f".draft-{os.urandom(8).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
