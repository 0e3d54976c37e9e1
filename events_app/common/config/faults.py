import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from events_app.common.errors import CorrexError

MAX_FAULTS = 100


@dataclass(frozen=True)
class Fault:
    file: str
    field: str
    message: str
    suggestion: str = ""

    def __str__(self) -> str:
        place = f"{self.file}: {self.field}" if self.field else self.file
        return f"{place}: {self.message}" + (f" ({self.suggestion})" if self.suggestion else "")


class FaultyFile(CorrexError):
    code = "faulty_file"

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = tuple(faults)


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    by_lower_case = {choice.lower(): choice for choice in known}
    if close := difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    listed = ", ".join(known[:20]) + (", …" if len(known) > 20 else "")
    return f"expected one of: {listed}" if known else ""
