"""A signed statement of how every stream ended at one moment. Reading one needs no key."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, Strict

from events_app import canonical
from events_app.audit.records import Count, Hex32, Record, TimeText, UuidText, parse_object, shaped
from events_app.common.errors import BadInput

FORMAT = "correx.attestation"
LARGEST_FILE = 256 * 2**20


class Head(NamedTuple):
    sequence: int
    hash: bytes


# By the bytes of the stream's id, which take half the memory of a UUID.
Heads = dict[bytes, Head]


class BadAttestation(BadInput):
    code = "bad_attestation"


class Attestation(NamedTuple):
    last_id: int
    at: str
    public_key: str
    heads: Heads


class _Document(Record):
    format: Literal["correx.attestation"]
    version: Literal[1]
    last_id: Count
    at: TimeText
    public_key: Hex32
    heads: list[Annotated[tuple[UuidText, Count, Hex32], Strict(False)]]
    signature: Annotated[str, Field(pattern="^[0-9a-f]{128}$")]


def public_key_of(signing_key: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(signing_key).public_key().public_bytes_raw().hex()


def sign(heads: Mapping[bytes, Head], *, last_id: int, at: datetime, signing_key: bytes) -> str:
    """The text of an attestation."""
    statement = {
        "format": FORMAT,
        "version": 1,
        "last_id": last_id,
        "at": canonical.timestamp(at),
        "public_key": public_key_of(signing_key),
        "heads": [
            (str(UUID(bytes=key)), heads[key].sequence, heads[key].hash.hex()) for key in sorted(heads)
        ],
    }
    signature = Ed25519PrivateKey.from_private_bytes(signing_key).sign(canonical.dumps(statement).encode())
    return canonical.dumps(statement | {"signature": signature.hex()})


def read(path: Path, *, public_key: str | None) -> Attestation:
    """An attestation whose signature holds: under `public_key` or, without one, under the key it names."""
    try:
        document = shaped(_Document, parse_object(_content(path)))
    except ValueError as error:
        raise BadAttestation(f"{path} is not a Correx attestation: {error}.") from None
    if public_key is not None and document.public_key != public_key:
        raise BadAttestation(
            f"{path} names the key {document.public_key}, not {public_key}. "
            "It is forged, or from another installation."
        )
    statement = dict(document)
    signature = bytes.fromhex(statement.pop("signature"))
    try:
        signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(document.public_key))
        signer.verify(signature, canonical.dumps(statement).encode())
    except InvalidSignature:
        raise BadAttestation(f"The signature of {path} is wrong: the attestation was altered.") from None
    heads = {UUID(key).bytes: Head(sequence, bytes.fromhex(last)) for key, sequence, last in document.heads}
    return Attestation(document.last_id, document.at, document.public_key, heads)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadAttestation(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > LARGEST_FILE:
        raise ValueError(f"it is larger than {LARGEST_FILE // 2**20} MiB")
    return content
