"""`[retention]`: removing old sessions' own folders, and erasing their content."""

import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BeforeValidator

from approvals_app.models import Approval
from events_app import installation, store
from events_app.common.actors import SYSTEM
from events_app.common.config import sections
from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.durations import Duration, format_duration
from events_app.common.errors import CorrexError
from events_app.models import Cleanup
from sessions_app.erasure import cleanup, selection, services
from sessions_app.erasure.files import REMOVING
from sessions_app.erasure.plan import draw_up, require_sound_policy
from sessions_app.models import ACTIVE, Session
from sessions_app.tools.sandbox import journal
from sessions_app.workspaces import session_folders

logger = logging.getLogger(__name__)

# Each batch reads the log once for shared artifacts, and holds up writers while it is committed.
BATCH = 100


def _unless_never(given: Any) -> Any:
    return None if given == "never" else given


Age = Annotated[
    Duration | None, BeforeValidator(_unless_never, json_schema_input_type=Duration | Literal["never"])
]


class Retention(Table):
    """How long an ended session's data is kept. By default it is for ever."""

    workspaces: Age = None
    """When its own folder is deleted, such as `30d`, or `never`."""
    content: Age = None
    """When its content is erased from the log, such as `365d`, or `never`."""


RETENTION = ConfigSection("retention", Retention)

_last_run: dict[str, float] = {}


def enforce() -> None:
    """Erasing rewrites the database, so each age is looked at only every tenth of it, or else daily."""
    # A file with a fault may be one in which someone is taking the age back.
    if sections.faults():
        return
    ages = RETENTION.current()
    for age, work in ((ages.workspaces, remove_folders), (ages.content, erase_content)):
        last = _last_run.get(work.__name__)
        if age and (
            last is None or time.monotonic() - last >= min(age / 10, timedelta(days=1)).total_seconds()
        ):
            work(age)
            _last_run[work.__name__] = time.monotonic()


def remove_folders(age: timedelta) -> None:
    old = Session.objects.filter(finished_at__lte=datetime.now(UTC) - age)
    for folder in session_folders().glob("[0-9a-f]*-*-*-*-*"):
        try:
            session_id = UUID(folder.name)
        except ValueError:
            continue
        if old.filter(id=session_id).exists():
            # Under the lock, so that a resume finds either the whole folder or none.
            with store.writing():
                is_in_use = Session.objects.filter(root_id=session_id, status__in=ACTIVE).exists()
                if not is_in_use and old.filter(id=session_id).exists() and folder.exists():
                    folder.rename(folder.with_name(REMOVING + folder.name))
    for folder in session_folders().glob(f"{REMOVING}*"):
        # The sandbox keeps its copies under the name that the folder had.
        copies = journal.kept_for(folder.with_name(folder.name.removeprefix(REMOVING)))
        if failure := cleanup.remove(copies) or cleanup.remove(folder):
            logger.error("%s could not be removed (%s).", folder, failure)


def erase_content(age: timedelta) -> None:
    cutoff = datetime.now(UTC) - age
    sessions = Session.objects.filter(finished_at__lte=cutoff, erased_at=None, parent_id=None)
    requests = Approval.objects.filter(resolved_at__lte=cutoff, erased_at=None, session_id=None)
    if not (sessions.exists() or requests.exists()):
        return
    require_sound_policy()
    with installation.one_process_at_a_time("erasure"):
        due = [*sessions.values_list("id", flat=True), *requests.values_list("id", flat=True)]
        groups = list(_groups(due))
        for start in range(0, len(groups), BATCH):
            _erase(groups[start : start + BATCH], age)
        for problem in cleanup.finish(Cleanup.objects.all()):
            logger.error("%s", problem)


def _groups(due: list[UUID]) -> Iterator[set[UUID]]:
    """Sessions that share a planning folder go together, once the last of them is old enough."""
    waiting = set(due)
    for key in due:
        if key in waiting:
            try:
                group = {key, *selection.companions(selection.find(key))}
            except CorrexError as error:
                logger.warning("Retention leaves %s for now: %s", key, error)
                continue
            if group <= waiting:
                waiting -= group
                yield group


def _erase(groups: list[set[UUID]], age: timedelta) -> None:
    try:
        plan = draw_up(selection.select(key for group in groups for key in group))
        services.commit(plan, reason=f"[retention] keeps content for {format_duration(age)}.", actor=SYSTEM)
    except CorrexError as error:
        if len(groups) == 1:
            logger.error("Retention cannot erase %s: %s", min(groups[0]), error)
            return
        # One damaged session must not keep the others.
        _erase(groups[: len(groups) // 2], age)
        _erase(groups[len(groups) // 2 :], age)
