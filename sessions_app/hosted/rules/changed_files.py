"""The files that a session's own calls have changed, summed up from their receipts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from events_app.common.values import JsonObject
from events_app.payloads.tools import Receipt
from workflows_app.expressions import unreadable

_INCOMPLETE = "a call was interrupted, or changed more than its receipt could list"


@dataclass(frozen=True)
class ChangedFiles:
    by_path: Mapping[str, JsonObject] = field(default_factory=dict)
    is_complete: bool = True

    def after(self, receipt: Receipt | None) -> "ChangedFiles":
        if receipt is None or (receipt.changes_complete and not receipt.changed):
            return self
        by_path = dict(self.by_path)
        for change in receipt.changed:
            known = by_path.get(change.path, {"before": change.before, "after": change.before})
            # A file that was not as the last call left it has been changed by someone else in between.
            is_shared = known.get("shared", False) or known["after"] != change.before
            by_path[change.path] = known | {"path": change.path, "after": change.after, "shared": is_shared}
        return ChangedFiles(by_path, self.is_complete and receipt.changes_complete)

    @cached_property
    def in_scope(self) -> JsonObject:
        if not self.is_complete:
            return {unreadable.KEY: {"changes": unreadable.entry(_INCOMPLETE)}}
        files = (file for _, file in sorted(self.by_path.items()))
        return {"changes": [file for file in files if file["before"] != file["after"]]}
