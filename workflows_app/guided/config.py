"""The `[guided]` table of config.toml."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from django.conf import settings
from pydantic import Field

from events_app.common.config.sections import ConfigSection
from events_app.common.config.toml import Table
from events_app.common.durations import Duration

PathText = Annotated[str, Field(min_length=1, max_length=4000, pattern=r"^[^\x00]+$")]


class GuidedSettings(Table):
    """Workflows that an outside agent walks over MCP."""

    checkpoints: Literal["relayed", "human"] = "relayed"
    """With `human`, only an approver answers a checkpoint, and the agent cannot relay one."""
    checkpoint_timeout: Duration = timedelta(days=30)
    """When an unanswered checkpoint expires."""
    workflows_dir: PathText | None = None
    """A folder of more workflows, such as an existing checkout. One here hides one with the same id in
    `workflows/`. A relative path starts at the config folder."""
    planning_dir: PathText | None = None
    """Where agents keep each run's artifacts. They must be able to reach it. By default it is `planning/` in
    the data folder."""
    checkouts: dict[str, PathText] = {}
    """By `owner/name`, the working copies that keep their own planning folders, in
    `.engineering/artifacts/planning/`."""


GUIDED = ConfigSection("guided", GuidedSettings)


def configured_path(text: str) -> Path:
    """A relative path starts at the config folder."""
    return Path(settings.CORREX_CONFIG_DIR, Path(text).expanduser() if text.startswith("~/") else text)
