from typing import Any

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]


class Value(BaseModel):
    """Immutable data that is stored in the log. Fields from a newer release are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)
