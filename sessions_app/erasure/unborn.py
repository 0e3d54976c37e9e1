"""The copied folders of forks that never started. They belong to no session, so no erasure names them."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from sessions_app.erasure import cleanup
from sessions_app.models import Session
from sessions_app.workspaces import session_folders

logger = logging.getLogger(__name__)

_PREFIX = ".forking-"


def draft_of(fork_id: UUID) -> Path:
    """Where a fork's copy is built. It stays until the fork is committed, locked by the process at work."""
    return session_folders() / f"{_PREFIX}{fork_id}"


@contextmanager
def starting(fork_id: UUID) -> Iterator[None]:
    """A folder that is made for the fork in here is kept only if the fork is committed in here too."""
    draft = draft_of(fork_id)
    while True:
        with suppress(FileExistsError):
            draft.mkdir(parents=True)
        with _locked(draft, fcntl.LOCK_EX) as is_ours:
            if is_ours:
                try:
                    yield
                finally:
                    _clear(fork_id)
                return


def remove_abandoned() -> list[str]:
    """Remove what killed processes left. Gives a sentence for each folder that would not go."""
    problems = []
    for draft in session_folders().glob(f"{_PREFIX}*"):
        with _locked(draft, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_ours:
            if is_ours and (failure := _clear(UUID(draft.name.removeprefix(_PREFIX)))):
                problems.append(f"The copy for a fork, at {draft}, could not be removed ({failure}).")
                logger.error("%s", problems[-1])
    return problems


def _clear(fork_id: UUID) -> str:
    copy = session_folders() / str(fork_id)
    is_stray = os.path.lexists(copy) and not Session.objects.filter(id=fork_id).exists()
    return (cleanup.remove(copy) if is_stray else "") or cleanup.remove(draft_of(fork_id))


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[bool]:
    """Yields False if someone else has the folder, or has removed it meanwhile."""
    descriptor, is_ours = None, False
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(descriptor, how)
            is_ours = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield is_ours
    finally:
        if descriptor is not None:
            os.close(descriptor)
