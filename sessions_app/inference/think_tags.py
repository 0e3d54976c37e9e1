"""Separating the reasoning that a model writes into its text, between tags, from its answer."""

import re
from bisect import bisect_left

_OPENING = ("<think>", "<thinking>", "<thought>", "[THINK]")
_CLOSING = ("</think>", "</thinking>", "</thought>", "[/THINK]")
_TAG = re.compile("|".join(map(re.escape, _OPENING + _CLOSING)))
_LONGEST_TAG = max(map(len, _CLOSING))
# Blank text is held back, because an opening tag may follow it.
_LONGEST_BLANK_START = 100
_QUOTES = {"fence": re.compile("```"), "code": re.compile("(?<!`)`(?!`)"), "string": re.compile(r'(?<!\\)"')}
# What stands just before an opening tag that a sentence talks about, as in "strips **<think>** tags".
_BEFORE_A_MENTION = " '([*_/>\u2018\u201c"
# What stands before and after a closing tag that is quoted, or that a sentence goes on from.
_AROUND_A_MENTION = re.compile(r"''|\(\)|\u2018\u2019|\u201c\u201d| [,.:;)]| {2}[a-z]+[ .,]")


class Split:
    """The `reasoning` and the `answer` in a reply's whole text.

    Some chat templates write the opening tag into the prompt, so all that comes before a closing tag with no
    opening one is reasoning too. That is not so if the server `sent_reasoning_apart`.
    """

    def __init__(self, text: str, *, sent_reasoning_apart: bool = False) -> None:
        self.has_lone_closing = False
        thoughts: list[str] = []
        answers: list[str] = []
        start, is_inside, is_mentioned = 0, False, False
        quoting = _Quoting(text)
        for tag in _TAG.finditer(text):
            is_first = _is_blank(text, start, tag.start())
            if quoting.covers(tag.start()):
                continue
            if tag[0] in _OPENING:
                # A tag in the middle of a sentence is being talked about, and so is the one that closes it.
                is_mentioned = not (is_inside or is_first) and text[tag.start() - 1] in _BEFORE_A_MENTION
                if is_inside or is_mentioned:
                    continue
                answers.append(text[start : tag.start()])
            elif is_mentioned or (not (is_inside or is_first) and (sent_reasoning_apart or _is_named(tag))):
                is_mentioned = False
                continue
            else:
                self.has_lone_closing |= not (is_inside or thoughts)
                thoughts.append(text[start : tag.start()])
            start, is_inside = tag.end(), tag[0] in _OPENING
        (thoughts if is_inside else answers).append(text[start:])
        self.reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
        self.answer = "".join(answers).lstrip() if thoughts else text


def _is_named(closing: re.Match[str]) -> bool:
    before, after = closing.string[closing.start() - 1], closing.string[closing.end() : closing.end() + 20]
    return bool(_AROUND_A_MENTION.match(before + after))


def _is_blank(text: str, start: int, end: int) -> bool:
    return all(text[place].isspace() for place in range(end - 1, start - 1, -1))


class _Quoting:
    """Knows which places in a text lie in a code block, or between two quotation marks on one line."""

    def __init__(self, text: str) -> None:
        self._marks = {kind: [m.start() for m in mark.finditer(text)] for kind, mark in _QUOTES.items()}
        self._line_ends = [-1, *(end.start() for end in re.finditer("\n", text)), len(text)]

    def covers(self, place: int) -> bool:
        line = bisect_left(self._line_ends, place)
        for kind, marks in self._marks.items():
            first, last = (0, -1) if kind == "fence" else (line - 1, line)
            start, here, end = (
                bisect_left(marks, at) for at in (self._line_ends[first], place, self._line_ends[last])
            )
            if (here - start) % 2 and (end - here) % 2:
                return True
        return False


class LiveAnswer:
    """Lets through the part of a streamed text that is known to be the answer. `Split` has the last word."""

    def __init__(self, *, starts_inside: bool = False) -> None:
        self._is_inside = starts_inside
        self._has_thought = starts_inside
        self._is_stopped = False
        self._held = ""
        self._shown: list[str] = []

    def take(self, piece: str) -> str:
        if self._is_stopped:
            return ""
        text = self._held + piece
        while not self._shown and (tag := self._next_tag(text)):
            self._is_inside, self._has_thought, text = tag[0] in _OPENING, True, text[tag.end() :]
        if self._is_inside:
            self._held = text[-_LONGEST_TAG:]
            return ""
        if self._has_thought and not self._shown:
            text = text.lstrip()
        if tag := _TAG.search(text):
            # What a tag means here depends on text that has not come yet.
            self._is_stopped = True
        end = tag.start() if tag else _start_of_partial_tag(text)
        if not self._shown and end < _LONGEST_BLANK_START and _is_blank(text, 0, end):
            end = 0
        shown, self._held = text[:end], text[end:]
        self._shown += filter(None, [shown])
        return shown

    def rest_of(self, answer: str) -> str:
        """Give what is left to show once the whole answer is known."""
        shown = "".join(self._shown)
        return answer[len(shown) :] if answer.startswith(shown) else f"\n\n{answer}"

    def _next_tag(self, text: str) -> re.Match[str] | None:
        for tag in _TAG.finditer(text):
            is_quoted = text[: tag.start()].endswith(("`", '"'))
            if tag[0] in _CLOSING and not is_quoted:
                return tag
            if not self._is_inside:
                return tag if _is_blank(text, 0, tag.start()) else None
        return None


def _start_of_partial_tag(text: str) -> int:
    for start in range(max(len(text) - _LONGEST_TAG, 0), len(text)):
        if text[start] in "<[" and any(tag.startswith(text[start:]) for tag in _OPENING + _CLOSING):
            return start
    return len(text)
