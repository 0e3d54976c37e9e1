"""An agent's history in its stage, as the model is shown it. The log keeps the originals."""

from dataclasses import dataclass, replace

from sessions_app.hosted.context import tokens
from sessions_app.inference.base import Message


@dataclass(frozen=True)
class Entry:
    """Messages that stay or go together, so that no call is ever parted from its result."""

    messages: tuple[Message, ...]
    tokens: int
    # What people said in it. It outlives compaction word for word.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, *messages: Message, notes: tuple[str, ...] = ()) -> "Entry":
        return cls(messages, sum(map(tokens.of_message, messages)), notes)

    def trimmed(self, keep_tokens: int) -> "Entry":
        if self.tokens <= keep_tokens:
            return replace(self, notes=())
        return Entry.of(
            *(
                replace(message, text=tokens.clip(message.text, keep_tokens))
                if message.role == "tool"
                else message
                for message in self.messages
            )
        )


@dataclass(frozen=True)
class Journal:
    entries: tuple[Entry, ...] = ()
    summary: str = ""
    # The notes of the entries that were trimmed or summarised.
    notes: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        return sum(entry.tokens for entry in self.entries)

    def adding(self, entry: Entry) -> "Journal":
        return replace(self, entries=(*self.entries, entry))

    def trimmed(self, count: int, keep_tokens: int) -> "Journal":
        oldest = tuple(entry.trimmed(keep_tokens) for entry in self.entries[:count])
        return Journal(oldest + self.entries[count:], self.summary, self._notes_through(count))

    def summarised(self, count: int, summary: str) -> "Journal":
        return Journal(self.entries[count:], summary, self._notes_through(count))

    def _notes_through(self, count: int) -> tuple[str, ...]:
        moved = (note for entry in self.entries[:count] for note in entry.notes)
        return tuple(dict.fromkeys((*self.notes, *moved)))
