"""An agent's history in its stage, as the model is shown it. The log keeps the originals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from events_app.payloads.inference import Reasoning
from sessions_app.hosted.context import tokens
from sessions_app.inference.base import Message


@dataclass(frozen=True)
class Thought:
    """The reasoning behind one reply, with what decides whether it may go back."""

    reasoning: Reasoning
    provider: str
    model: str
    # The digest of all that came before the history in the request that it answered.
    head: str
    tokens: int

    def goes_back_to(self, provider: str, model: str, head: str) -> bool:
        is_valid = self.head == head or not self.reasoning.bound
        return is_valid and (self.provider, self.model) == (provider, model)


@dataclass(frozen=True)
class Entry:
    """Messages that stay or go together, so that no call is ever parted from its result."""

    messages: tuple[Message, ...]
    message_tokens: int
    # What people said in it. It outlives compaction word for word.
    notes: tuple[str, ...] = ()
    # It belongs to the first message.
    thought: Thought | None = None

    @classmethod
    def of(cls, *messages: Message, notes: tuple[str, ...] = (), thought: Thought | None = None) -> "Entry":
        return cls(messages, sum(map(tokens.of_message, messages)), notes, thought)

    @property
    def tokens(self) -> int:
        return self.message_tokens + (self.thought.tokens if self.thought else 0)

    def as_sent(self) -> tuple[Message, ...]:
        if self.thought is None:
            return self.messages
        return (replace(self.messages[0], reasoning=self.thought.reasoning), *self.messages[1:])

    def trimmed(self, keep_tokens: int) -> "Entry":
        if self.message_tokens <= keep_tokens:
            return replace(self, notes=())
        shorter = (
            replace(message, text=tokens.clip(message.text, keep_tokens))
            if message.role == "tool"
            else message
            for message in self.messages
        )
        return Entry.of(*shorter, thought=self.thought)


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

    def keeping_thoughts(self, stays: Callable[[Thought], bool]) -> "Journal":
        entries = (
            replace(entry, thought=None) if entry.thought and not stays(entry.thought) else entry
            for entry in self.entries
        )
        return replace(self, entries=tuple(entries))

    def without_bound_thoughts(self) -> "Journal":
        return self.keeping_thoughts(lambda thought: not thought.reasoning.bound)

    def trimmed(self, count: int, keep_tokens: int) -> "Journal":
        oldest = tuple(entry.trimmed(keep_tokens) for entry in self.entries[:count])
        shorter = Journal(oldest + self.entries[count:], self.summary, self._notes_through(count))
        return shorter.without_bound_thoughts()

    def summarised(self, count: int, summary: str) -> "Journal":
        return Journal(self.entries[count:], summary, self._notes_through(count)).without_bound_thoughts()

    def _notes_through(self, count: int) -> tuple[str, ...]:
        moved = (note for entry in self.entries[:count] for note in entry.notes)
        return tuple(dict.fromkeys((*self.notes, *moved)))
