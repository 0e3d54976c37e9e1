"""Jobs that a worker claims in the commit that makes them, so that their sessions skip the queue.

Like `worker.py`, this knows Procrastinate's tables.
"""

import json
import threading
from collections.abc import Callable, Sequence
from functools import partial
from uuid import UUID

from django.db import transaction

from events_app.envelope import Event
from events_app.store import sql
from sessions_app import pauses

ADVANCE = "correx.advance"
# A worker with this many sessions leaves new ones to the queue, where any other worker may take them.
MOST_SESSIONS = 32

# The index that allows one running job for each lock decides whether the session is free.
_CLAIM = f"""
    INSERT INTO procrastinate_jobs (queue_name, task_name, lock, args, status, worker_id)
    SELECT 'default', '{ADVANCE}', %s::text, %s::jsonb, 'doing', id FROM procrastinate_workers WHERE id = %s
    ON CONFLICT DO NOTHING RETURNING id
"""
# A job can be made again from the log, so its end need not wait for the disk.
_FINISH = """
    WITH finished AS (DELETE FROM procrastinate_jobs WHERE id = ANY(%s))
    SELECT set_config('synchronous_commit', 'off', true),
        EXISTS (SELECT 1 FROM procrastinate_jobs WHERE lock = ANY(%s::text[]) AND status = 'todo')
"""


class Claims:
    """One worker's running jobs, whether it fetched them or claimed them."""

    def __init__(self, start: Callable[[Sequence[Event], int], None]) -> None:
        self.running: set[int | None] = set()
        # The worker sets these. It has no id while it takes no claims.
        self.worker_id: int | None = None
        self.fetch_now: Callable[[], object] = lambda: None
        self._start, self._lock = start, threading.Lock()
        self._ended: dict[int, str] = {}

    def claim(self, waking: Sequence[Event]) -> bool:
        """Call this inside the transaction that wakes the session. It is started after the commit."""
        if (worker_id := self.worker_id) is None or len(self.running) >= MOST_SESSIONS:
            return False
        session_id = waking[0].session_id
        arguments = json.dumps({"session_id": str(session_id)})
        claimed = sql.prepared(_CLAIM, [str(session_id), arguments, worker_id])
        for (job_id,) in claimed:
            transaction.on_commit(partial(self._begin, waking, job_id))
        return bool(claimed)

    async def finish(self, session_id: UUID, job_id: int) -> None:
        """If this fails, the worker's watch finds a job that is its own and is not running, and frees it."""
        with self._lock:
            self._ended[job_id] = str(session_id)
        # The sessions that end in one round share a statement.
        await pauses.give_way()
        with self._lock:
            ended, self._ended = self._ended, {}
        try:
            if ended and sql.prepared(_FINISH, [list(ended), list(ended.values())])[0][1]:
                self.fetch_now()
        finally:
            self.running.difference_update(ended)

    def _begin(self, waking: Sequence[Event], job_id: int) -> None:
        self.running.add(job_id)
        self._start(waking, job_id)
