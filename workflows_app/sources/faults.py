import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from events_app.errors import CorrexError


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
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"expected one of: {', '.join(known)}" if known else ""
