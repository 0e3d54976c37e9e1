"""What the apps below this one cannot import for themselves."""

from approvals_app import editing
from sessions_app.orchestration.tool_calls import inspect_edit

editing.use_inspector(inspect_edit)
