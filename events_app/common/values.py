from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]
Frozen = TypeVar("Frozen")


def copy_with(original: Frozen, **changes: Any) -> Frozen:
    """`dataclasses.replace` for code that runs at every event. It checks nothing, and copies any cache."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy


class Value(BaseModel):
    """Immutable data that is stored in the log. Fields from a newer release are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def taken_from(cls, *sources: object, **given: Any) -> Self:
        """Take each field that is not given from the first source that has an attribute of its name."""
        for name in cls.model_fields.keys() - given.keys():
            if source := next((source for source in sources if hasattr(source, name)), None):
                given[name] = getattr(source, name)
        return cls(**given)
