"""Sends statements to PostgreSQL several to a round trip, each planned once for a connection.

They go as one query, and not through libpq's pipeline. A process that froze halfway through a pipeline would
keep the log's lock, because the server does not count it as idle.
"""

from binascii import hexlify
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

import psycopg
from psycopg.abc import Transformer as Converter
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult

# A statement with no list of parameters is sent as it is.
Statement = tuple[str, Sequence[Any] | None]

_MOST_PLANS = 500
# Values that hold nothing to escape, spelled faster than the driver does it. The plan knows their types.
_PLAIN: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda value: b"NULL",
    int: b"%d".__mod__,
    UUID: lambda value: b"'%032x'" % value.int,
    bytes: lambda value: b"E'\\\\x%b'" % hexlify(value),
    datetime: lru_cache(maxsize=1)(lambda value: b"'%b'" % value.isoformat().encode()),
}


@dataclass
class _Kept:
    """What is worth keeping for as long as a connection lives."""

    converter: Converter
    plans: dict[str, bytes] = field(default_factory=dict)


def send(driver: psycopg.Connection[Any], statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
    """Give the rows of the last statement. After an error, none of the later ones has run."""
    kept: _Kept = vars(driver).get("correx") or vars(driver).setdefault("correx", _Kept(Transformer(driver)))
    plans, literal, parts = kept.plans, kept.converter.as_literal, []
    if len(plans) > _MOST_PLANS:
        _run(driver, b"DEALLOCATE ALL")
        plans.clear()
    for statement, parameters in statements:
        if parameters is None:
            parts.append(statement.encode())
            continue
        if statement not in plans:
            name = f"correx_{len(plans)}"
            numbered = statement % tuple(f"${number + 1}" for number in range(len(parameters)))
            _run(driver, f"PREPARE {name} AS {numbered}".encode())
            plans[statement] = f"EXECUTE {name}".encode()
        values = b",".join([_PLAIN.get(type(value), literal)(value) for value in parameters])
        parts.append(b"%s(%s)" % (plans[statement], values) if values else plans[statement])
    result = _run(driver, b";".join(parts))
    if not result.ntuples:
        return []
    kept.converter.set_pgresult(result)
    rows = kept.converter.load_rows(0, result.ntuples, tuple)
    kept.converter.set_pgresult(None)
    return rows


def _run(driver: psycopg.Connection[Any], query: bytes) -> PGresult:
    # Straight through libpq, because a cursor takes longer than the server does.
    with driver.lock:
        result = driver.pgconn.exec_(query)
    if result.command_status == b"ROLLBACK":
        # This is how the server answers a COMMIT after an error that somebody caught.
        raise psycopg.InternalError("The transaction had failed, so nothing was committed.")
    if result.status in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
        return result
    error = error_from_result(result, driver.info.encoding)
    if driver.pgconn.status == ConnStatus.BAD:
        raise psycopg.OperationalError(str(error)) from error
    raise error
