from typing import Literal

from events_app.common.values import Value
from events_app.payloads.base import Payload

Severity = Literal["error", "warning", "information", "hint"]


class Diagnostic(Value):
    """Lines and columns count from 1."""

    line: int
    column: int
    severity: Severity
    code: str = ""
    message: str


class DiagnosticsPulled(Payload, name="diagnostics.pulled"):
    """What a language server said of a file or, in `skipped`, why none did. Only the first are listed."""

    path: str
    server: str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    total: int = 0
    skipped: str | None = None
