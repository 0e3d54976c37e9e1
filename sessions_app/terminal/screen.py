"""The one way onto the terminal. All text passes `reveal`, so no model or tool can send it an escape code."""

from typing import TextIO

from rich.console import Console
from rich.text import Text

from events_app.common.visible_text import reveal

# Text that others wrote gets this margin, so that it cannot pass for a line of Correx's.
MARGIN = "  │ "


class Screen:
    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, soft_wrap=True)
        self._is_quoting = False

    def line(self, text: str, style: str = "", *, end: str = "\n") -> None:
        self.end_quote()
        self._write(reveal(text).replace("\n", " "), style, end=end)

    def quote(self, text: str, style: str = "") -> None:
        self.end_quote()
        self.go_on_quoting(text, style)
        self.end_quote()

    def go_on_quoting(self, text: str, style: str = "") -> None:
        *lines, rest = reveal(text).split("\n")
        for part in [f"{line}\n" for line in lines] + [rest] * bool(rest):
            if not self._is_quoting:
                self._write(MARGIN, "dim")
            self._write(part, style)
            self._is_quoting = not part.endswith("\n")

    def end_quote(self) -> None:
        if self._is_quoting:
            self._write("\n")
            self._is_quoting = False

    def _write(self, text: str, style: str = "", *, end: str = "") -> None:
        self._console.print(Text(text, style), end=end)
