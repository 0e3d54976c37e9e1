from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

# A worker whose heartbeat is this old is taken for dead.
STALLED_AFTER = timedelta(seconds=8)


class Runner(Protocol):
    """Gives every session that has work to do one `advance` at a time, and fires deadlines."""

    def stop(self) -> None:
        """Let each session finish its current step, and leave the rest for whoever runs next."""

    def is_healthy(self) -> bool: ...


@dataclass(frozen=True)
class Statistics:
    queue_depth: int
    live_workers: int
