from dataclasses import dataclass
from typing import Protocol

# How long a stop waits for steps under way. One that takes longer is treated as a crash at the next start.
STOP_GRACE_SECONDS = 30


class Runner(Protocol):
    """Gives every session that has work to do one `advance` at a time, and fires deadlines."""

    def stop(self) -> None:
        """Let each session finish its current step, and leave the rest for whoever runs next."""

    def is_healthy(self) -> bool: ...


@dataclass(frozen=True)
class Statistics:
    queue_depth: int
    live_workers: int
