"""Group commit. Writers queue for the log's one lock anyway, so those in the queue share a sync to disk."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from django.db import DataError, IntegrityError, transaction

from events_app.envelope import Event
from events_app.store import sql
from events_app.store.appending import Append, append_all
from events_app.store.transactions import DATABASE_TROUBLE, writing

LARGEST_GROUP = 64

Result = TypeVar("Result")
Work = Append | Callable[[], Any]


class _Job:
    result: Any

    def __init__(self, work: Work) -> None:
        self.work = work
        self.next: Literal["lead", "go_alone", "return"] = "lead"
        self.error: BaseException | None = None
        self.told = threading.Lock()
        self.told.acquire()


_lock = threading.Lock()
# The first job's thread leads: it runs its own work and that of those behind it.
_queue: deque[_Job] = deque()


@overload
def together(work: Append) -> list[Event]: ...
@overload
def together(work: Callable[[], Result]) -> Result: ...
def together(work: Work) -> Any:
    """Like doing `work` inside `writing`, but perhaps on another thread and in a shared transaction.

    It returns only after the commit. `work` may be run again after a rollback, so it must only write the log.
    """
    job, database = _Job(work), transaction.get_connection()
    if database.in_atomic_block:
        return _alone(job)
    # Or this job could come to lead with none, while those behind it hold every one in the pool.
    database.ensure_connection()
    with _lock:
        _queue.append(job)
        is_first = len(_queue) == 1
    if not is_first:
        job.told.acquire()
    if job.next == "lead":
        _lead(job)
    if job.next == "go_alone":
        return _alone(job)
    if job.error:
        raise job.error
    return job.result


def each_together(appends: Sequence[Append]) -> Sequence[list[Event] | BaseException]:
    """Commit appends that have nothing to do with each other, and give each one's events or its error."""
    try:
        return append_all(appends)
    except DATABASE_TROUBLE as error:
        # The commit may have happened, so none may be tried again.
        return [error] * len(appends)
    except BaseException as error:
        if len(appends) == 1:
            return [error]
    half = len(appends) // 2
    return [*each_together(appends[:half]), *each_together(appends[half:])]


def _alone(job: _Job) -> Any:
    with writing():
        _do([job])
    return job.result


def _do(group: list[_Job]) -> None:
    appends = {}
    for job in group:
        if isinstance(job.work, Append):
            appends[job] = job.work
        else:
            # Such work may look at the clock or at a file first, and must hold the lock by then.
            sql.flush()
            job.result = job.work()
    if appends:
        for job, events in zip(appends, append_all(list(appends.values())), strict=True):
            job.result = events


def _lead(own: _Job) -> None:
    group, is_working, failure = [own], False, None
    try:
        with writing(reads_first=True):
            with _lock:
                group = list(_queue)[:LARGEST_GROUP]
            is_working = True
            _do(group)
            is_working = False
    except BaseException as error:
        failure = error
    # One job's error is not the others', and nothing was committed. A failed commit is everyone's.
    # PostgreSQL gets the rows along with the commit, so it refuses one only then.
    was_refused = is_working or isinstance(failure, DataError | IntegrityError)
    goes_alone = was_refused and len(group) > 1 and isinstance(failure, Exception)
    with _lock:
        for job in group:
            _queue.popleft()
            job.next, job.error = ("go_alone", None) if goes_alone else ("return", failure)
            if job is not own:
                job.told.release()
        if _queue:
            _queue[0].told.release()
