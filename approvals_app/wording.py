"""Putting other people's text into a sentence of ours."""

QUOTED_LENGTH = 120


def quoted(text: str) -> str:
    line = " ".join(text[: 4 * QUOTED_LENGTH].split())
    is_cut = len(line) > QUOTED_LENGTH or len(text) > 4 * QUOTED_LENGTH
    return f"`{line[:QUOTED_LENGTH]}…`" if is_cut else f"`{line}`"
