"""Sends statements to PostgreSQL several to a round trip, each planned once for a connection.

They go as one query, and not through libpq's pipeline. A process that froze halfway through a pipeline would
keep the log's lock, because the server does not count it as idle.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.adapt import Transformer

# A statement with no list of parameters is sent as it is.
Statement = tuple[str, Sequence[Any] | None]

_MOST_PLANS = 500
_plans: WeakKeyDictionary[psycopg.Connection[Any], dict[str, bytes]] = WeakKeyDictionary()


def send(driver: psycopg.Connection[Any], statements: Sequence[Statement]) -> list[tuple[Any, ...]]:
    """Give the rows of the last statement. After an error, none of the later ones has run."""
    plans = _plans.setdefault(driver, {})
    with driver.cursor() as cursor:
        if len(plans) > _MOST_PLANS:
            cursor.execute("DEALLOCATE ALL")
            plans.clear()
        literal, parts = Transformer(driver).as_literal, []
        for statement, parameters in statements:
            if parameters is None:
                parts.append(statement.encode())
                continue
            if statement not in plans:
                name = f"correx_{len(plans)}"
                numbered = statement % tuple(f"${number + 1}" for number in range(len(parameters)))
                cursor.execute(f"PREPARE {name} AS {numbered}".encode())
                plans[statement] = f"EXECUTE {name}".encode()
            values = b",".join([b"NULL" if value is None else literal(value) for value in parameters])
            parts.append(b"%s(%s)" % (plans[statement], values) if values else plans[statement])
        cursor.execute(b";".join(parts)).set_result(-1)
        return cursor.fetchall() if cursor.rownumber is not None else []
