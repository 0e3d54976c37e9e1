"""What the apps below this one cannot import for themselves."""

from approvals_app.requests import edits
from events_app.store import listeners
from sessions_app import runners
from sessions_app.hosted.tool_calls import inspect_edit

edits.use_inspector(inspect_edit)

if runners.is_cluster():
    from sessions_app.runners.cluster import jobs

    listeners.join_transactions(jobs.enqueue_woken)
