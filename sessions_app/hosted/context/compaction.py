"""What to give up when a journal outgrows its room: old tool output first, then old turns."""

from dataclasses import dataclass

from sessions_app.hosted.context.journal import Journal

TRIMMED_RESULT_TOKENS = 100
SMALLEST_RESULT_TOKENS = 25
# Compacting well below the limit keeps it rare, and each one costs a provider's prompt cache.
WORTH_TRIMMING = 0.1
LEFT_AFTER_SUMMARY = 0.4


@dataclass(frozen=True)
class Trim:
    entries: int
    keep_tokens: int


@dataclass(frozen=True)
class Summarise:
    entries: int


def plan(journal: Journal, room: int) -> Trim | Summarise | None:
    """The next compaction. Each one shrinks the journal, so repeating them ends in one that fits."""
    size, count = journal.tokens, len(journal.entries)
    if size <= room or not count:
        return None
    saved = size - journal.trimmed(count - 1, TRIMMED_RESULT_TOKENS).tokens
    if saved > room * WORTH_TRIMMING:
        return Trim(count - 1, TRIMMED_RESULT_TOKENS)
    newest = journal.entries[-1]
    if newest.tokens > room:
        share = max(room // (2 * max(len(newest.messages) - 1, 1)), SMALLEST_RESULT_TOKENS)
        if newest.trimmed(share).tokens < newest.tokens:
            return Trim(count, share)
        return Summarise(count)
    return Summarise(count - _newest_that_stay(journal, room))


def _newest_that_stay(journal: Journal, room: int) -> int:
    staying, size = 1, journal.entries[-1].tokens
    for entry in reversed(journal.entries[:-1]):
        size += entry.tokens
        if size > room * LEFT_AFTER_SUMMARY:
            break
        staying += 1
    return staying
