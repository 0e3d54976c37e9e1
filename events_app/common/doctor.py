"""What `correx doctor` checks. Each app registers its own checks from `ready`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from events_app.common.errors import CorrexError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    # It works, but probably not as was meant.
    is_warning: bool = False


Check = Callable[[], Iterable[Finding]]

_checks: list[Check] = []


def register(*checks: Check) -> None:
    _checks.extend(checks)


def findings() -> Iterator[Finding]:
    """A check that raises is a failed finding, and the others still run."""
    for check in _checks:
        try:
            yield from check()
        except Exception as error:
            logger.debug("A check raised", exc_info=True)
            detail = error.message if isinstance(error, CorrexError) else repr(error)
            yield Finding(check.__name__.strip("_").removeprefix("check_").replace("_", " "), False, detail)
