from collections.abc import Sequence


def tabulate(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns that are never wrapped or cut, so that `grep` and `awk` work on them."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headings, *rows))
