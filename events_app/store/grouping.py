"""Group commit. Writers queue for the log's one lock anyway, so those in the queue share a sync to disk."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from django.db import connection

from events_app.store.transactions import writing

LARGEST_GROUP = 64

Result = TypeVar("Result")


class _Job(Generic[Result]):
    result: Result

    def __init__(self, work: Callable[[], Result]) -> None:
        self.work = work
        self.next: Literal["lead", "go_alone", "return"] = "lead"
        self.error: BaseException | None = None
        self.told = threading.Lock()
        self.told.acquire()


_lock = threading.Lock()
# The first job's thread leads: it runs its own work and that of those behind it.
_queue: deque[_Job[Any]] = deque()


def together(work: Callable[[], Result]) -> Result:
    """Like calling `work` inside `writing`, but perhaps on another thread and in a shared transaction.

    It returns only after the commit. `work` may be run again after a rollback, so it must only write the log.
    """
    if connection.in_atomic_block:
        return _alone(work)
    # Or this job could come to lead with none, while those behind it hold every one in the pool.
    connection.ensure_connection()
    job = _Job(work)
    with _lock:
        _queue.append(job)
        is_first = len(_queue) == 1
    if not is_first:
        job.told.acquire()
    if job.next == "lead":
        _lead(job)
    if job.next == "go_alone":
        return _alone(work)
    if job.error:
        raise job.error
    return job.result


def _alone(work: Callable[[], Result]) -> Result:
    with writing():
        return work()


def _lead(own: _Job[Any]) -> None:
    group, is_working, failure = [own], False, None
    try:
        with writing():
            with _lock:
                group = list(_queue)[:LARGEST_GROUP]
            is_working = True
            for job in group:
                job.result = job.work()
            is_working = False
    except BaseException as error:
        failure = error
    # One job's error is not the others', and nothing was committed. A failed commit is everyone's.
    goes_alone = is_working and len(group) > 1 and isinstance(failure, Exception)
    with _lock:
        for job in group:
            _queue.popleft()
            job.next, job.error = ("go_alone", None) if goes_alone else ("return", failure)
            if job is not own:
                job.told.release()
        if _queue:
            _queue[0].told.release()
