import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Told how much is done, and of how much.
Progress = Callable[[int, int], None]


def unwatched(done: int, total: int) -> None:
    """The progress of work that nobody follows."""


def as_lines(label: str, say: Callable[[str], None], *, every_seconds: float = 3) -> Progress:
    """Progress as a line now and then. Short work says nothing."""
    last_said = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last_said
        if total and time.monotonic() - last_said >= every_seconds:
            last_said = time.monotonic()
            say(f"{label}: {min(done / total, 1):.0%}")

    return report


@contextmanager
def on_standard_error(label: str) -> Iterator[Progress]:
    """A bar on a terminal, and lines anywhere else."""
    if not sys.stderr.isatty():
        yield as_lines(label, lambda line: print(line, file=sys.stderr))
        return
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
