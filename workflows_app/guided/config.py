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
    checkpoints: Literal["relayed", "human"] = "relayed"
    checkpoint_timeout: Duration = timedelta(days=30)
    workflows_dir: PathText | None = None
    planning_dir: PathText | None = None
    # By `owner/name`: the working copies that keep their own planning folders.
    checkouts: dict[str, PathText] = {}


GUIDED = ConfigSection("guided", GuidedSettings)


def configured_path(text: str) -> Path:
    """A relative path starts at the config folder."""
    return Path(settings.CORREX_CONFIG_DIR, Path(text).expanduser() if text.startswith("~/") else text)
