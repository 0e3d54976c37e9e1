"""The installation's one key, and every key derived from it."""

import hashlib
import hmac
import os
import secrets
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal

from django.conf import settings

from events_app.common import storage
from events_app.common.errors import CorrexError

KEY_BYTES = 32

Purpose = Literal["seal", "fingerprint", "session-index", "trace-token", "attestation", "django", "trigger"]


class KeyUnusable(CorrexError):
    code = "key_unusable"
    status = 503


def key_path() -> Path:
    return Path(settings.CORREX_DATA_DIR, "secret")


def create_key() -> bool:
    """Make the key unless there is one, and say whether this call made it."""
    path = key_path()
    if path.exists():
        return False
    # Linked into place whole: a crash leaves no half-written key, and of two racing processes one wins.
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(secrets.token_hex(KEY_BYTES).encode() + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return False
    storage.flush(path.parent)
    return True


def read_key() -> bytes:
    path = key_path()
    try:
        key = bytes.fromhex(path.read_text())
    except OSError as error:
        raise KeyUnusable(f"The key {path} cannot be read: {error.strerror}.") from error
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise KeyUnusable(f"{path} is not a Correx key: expected {2 * KEY_BYTES} hexadecimal digits.")
    return key


def derive(purpose: Purpose) -> bytes:
    return _derive(settings.CORREX_DATA_DIR, purpose)


@cache
def _derive(data_dir: Path, purpose: Purpose) -> bytes:
    return derive_from(read_key(), purpose)


def derive_from(key: bytes, purpose: Purpose) -> bytes:
    return hmac.digest(key, f"correx/1/{purpose}".encode(), hashlib.sha256)


def fingerprint() -> str:
    return derive("fingerprint").hex()


def key_id() -> str:
    return fingerprint()[:8]


def seal(event_hash: bytes) -> bytes:
    sealing = _sealing(derive("seal")).copy()
    sealing.update(event_hash)
    return sealing.digest()


@cache
def _sealing(key: bytes) -> hmac.HMAC:
    """Setting a key up takes longer than sealing with it."""
    return hmac.new(key, digestmod="sha256")
