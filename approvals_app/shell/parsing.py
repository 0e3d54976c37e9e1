"""A command line split into the parts that are judged one by one.

tree-sitter gives the structure, but it is not bash: it skips some characters, joins some lines and misses
some substitutions. So a part counts as understood only if every byte of it is accounted for here.
"""

import re
import shlex
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from approvals_app.shell import wrappers
from approvals_app.shell.syntax import Part, Word
from approvals_app.shell.unparsed import unreadable
from approvals_app.shell.words import KEYWORDS, word_of
from events_app.payloads.calls import ProposedCall

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_BYTES = 32 * 1024
# A syntax error can cost tree-sitter memory with the square of these: 2,000 pipes take 60 MB. Its progress
# callback is no help, as that happens within one step.
MAX_MARKS = 1000
MAX_PARTS = 1000
MAX_DEPTH = 200
MAX_WRAPPING = 5

NOT_UNDERSTOOD = "is not understood"
REDIRECTS = "redirects to or from a file"
SUBSTITUTES = "uses a substitution or an expansion"

_MARKS = b"|&;<>(){}[]?*@~!+$`'\"="
# tree-sitter-bash calls C's `isdigit` on whole code points, so `{` before a high one crashes the process.
# To bash every byte outside ASCII is an ordinary one.
_TO_ASCII = bytes(range(128)) + b"_" * 128
_GROUPS = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command"}
_JOINERS = {";", "&", "&&", "||", "|", "|&", "(", ")", "{", "}", "!"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_ASSIGNMENTS = {"variable_assignment", "variable_assignments", "declaration_command", "unset_command"}
_NOT_WORDS = {"comment", *_REDIRECTS, *_ASSIGNMENTS}
_STATEMENTS = {"command", "redirected_statement", *_GROUPS}
_SIMPLE_TEST = re.compile(r"\[(?: +[\w./=!+:@%-]+)+ +\]")
_HARMLESS_REDIRECT = re.compile(r"[0-2]?>&[12]|(?:[0-2]?(?:>>?|<)|&>>?)[ \t]*/dev/null")
_BETWEEN_WORDS = re.compile(rb"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
# After a digit it is not clear whose the digit is: `x 2>&1`.
_TOUCHING_REDIRECT = re.compile(rb"(?<![0-9])[<>]")
_BETWEEN_LINES = re.compile(rb"[ \t]*\n[ \t\n]*")
_BETWEEN_STATEMENTS = re.compile(rb"(?:[ \t\n]|(?<=[ \t])\\\n)*")

_local = threading.local()


class _TooComplex(Exception):
    pass


def parts_of(call: ProposedCall) -> tuple[Part, ...] | None:
    """Split a call's command into its parts, or give None if the call is not a shell command."""
    if call.tool != "shell":
        return None
    command, argv = call.arguments.get("command"), call.arguments.get("argv")
    if isinstance(command, str) and not argv:
        return parse(command)
    # The tool takes a number for its text, as in `["head", "-n", 5]`.
    if not command and isinstance(argv, list) and argv and {*map(type, argv)} <= {str, int, float}:
        return parse(tuple(map(str, argv)))
    return tuple(unreadable("", NOT_UNDERSTOOD))


@lru_cache(maxsize=32)
def parse(command: str | tuple[str, ...]) -> tuple[Part, ...]:
    """The parts of a script, or of a program with its arguments. There is always at least one."""
    reading = _Reading()
    text = command if isinstance(command, str) else shlex.join(command)
    try:
        if isinstance(command, str):
            reading.script(command, wrapping=0)
        else:
            reading.add(Part(text, tuple(map(Word, command))), wrapping=0)
    # Each script inside a wrapper has its own depth, and together they can pass Python's.
    except (_TooComplex, RecursionError):
        reading.parts += unreadable(text, "is too long or too deeply nested to judge")
    return tuple(reading.parts) or (Part(text, obstacle="runs nothing"),)


class _Reading:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.bytes_left, self.marks_left = MAX_BYTES, MAX_MARKS

    def script(self, text: str, *, wrapping: int) -> None:
        source = text.encode(errors="replace")
        self.bytes_left -= len(source)
        self.marks_left -= len(source) - len(source.translate(None, _MARKS))
        if self.bytes_left < 0 or self.marks_left < 0:
            raise _TooComplex
        root = _parser().parse(source.translate(_TO_ASCII)).root_node
        around = source[: root.start_byte] + source[root.end_byte :]
        if root.has_error or b"\0" in source or not _BETWEEN_STATEMENTS.fullmatch(around):
            self.give_up(text)
        _Script(self, source, wrapping).statement(root, 0, frozenset())

    def give_up(self, text: str) -> None:
        # Counted, as each of 200 nested constructs could give up on nearly the same text.
        self.bytes_left -= len(text)
        if self.bytes_left < 0:
            raise _TooComplex
        self.parts += unreadable(text, NOT_UNDERSTOOD)

    def add(self, part: Part, *, wrapping: int) -> None:
        if len(self.parts) >= MAX_PARTS or wrapping > MAX_WRAPPING:
            raise _TooComplex
        part = replace(part, obstacle=wrappers.obstacle(part) or part.obstacle)
        self.parts.append(part)
        for inner in wrappers.wrapped(part):
            if isinstance(inner, str):
                self.script(inner, wrapping=wrapping + 1)
            else:
                self.add(replace(part, words=inner), wrapping=wrapping + 1)


class _Script:
    """Walks one parsed script. Each step returns the programs that it found."""

    def __init__(self, reading: _Reading, source: bytes, wrapping: int) -> None:
        self.reading, self.source, self.wrapping = reading, source, wrapping

    def statement(self, node: "Node", depth: int, fed_by: frozenset[str]) -> frozenset[str]:
        if depth > MAX_DEPTH:
            raise _TooComplex
        if node.type == "command":
            return self._command(node, depth, fed_by)
        if node.type == "redirected_statement":
            return self._redirected(node, depth, fed_by)
        if node.type in _GROUPS:
            return self._group(node, depth, fed_by)
        if node.type == "test_command" and _SIMPLE_TEST.fullmatch(text := self._text(node)):
            self._add(Part(text, tuple(map(Word, text.split()))))
            return frozenset()
        obstacle = "sets a variable" if node.type in _ASSIGNMENTS else NOT_UNDERSTOOD
        self._add(Part(self._text(node), obstacle=obstacle))
        return self._inside(node, depth)

    def _group(self, node: "Node", depth: int, fed_by: frozenset[str]) -> frozenset[str]:
        found = frozenset[str]()
        if not self._is_plainly_joined(node):
            self.reading.give_up(self._text(node))
        for child in node.named_children:
            if child.type != "comment":
                upstream = fed_by | found if node.type == "pipeline" else fed_by
                found |= self.statement(child, depth + 1, upstream)
        return found

    def _is_plainly_joined(self, node: "Node") -> bool:
        children = node.children
        edges = [node.start_byte, *(at for child in children for at in child.byte_range), node.end_byte]
        gaps = zip(edges[::2], edges[1::2], strict=True)
        if not all(_BETWEEN_STATEMENTS.fullmatch(self.source, start, end) for start, end in gaps):
            return False
        if not all(child.is_named or child.type in _JOINERS for child in children):
            return False
        for child in children:
            before = self.source[max(child.start_byte - 1, 0) : child.start_byte]
            after = self.source[child.end_byte : child.end_byte + 1]
            # To bash these are ordinary characters unless they stand alone, and `((` starts arithmetic.
            if child.type == "comment" and before not in b" \t\n;":
                return False
            if (child.type in ("{", "!") and after not in b" \t\n") or (child.type == "(" and after == b"("):
                return False
        return all(
            b"\n" in self.source[left.end_byte : right.start_byte].replace(b"\\\n", b"")
            for left, right in pairwise(children)
            if left.is_named and right.is_named and right.type != "comment"
        )

    def _command(self, node: "Node", depth: int, fed_by: frozenset[str]) -> frozenset[str]:
        inner = self._inside(node, depth)
        lines = [line for line in self._lines(node.children) if [n.type for n in line] != ["comment"]]
        return inner | {self._simple_command(line, fed_by | inner) for line in lines}

    def _lines(self, nodes: Sequence["Node"]) -> Iterator[list["Node"]]:
        """Split a command by line. After a pipeline of three, tree-sitter takes later lines for arguments."""
        line = [nodes[0]]
        for left, right in pairwise(nodes):
            if _BETWEEN_LINES.fullmatch(self.source, left.end_byte, right.start_byte):
                yield line
                line = []
            line.append(right)
        yield line

    def _simple_command(self, children: Sequence["Node"], fed_by: frozenset[str]) -> str:
        spelled = [child for child in children if child.type not in _NOT_WORDS]
        words = tuple(word_of(self._text(child)) for child in spelled)
        redirects = [child for child in children if child.type in _REDIRECTS]
        obstacle = self._redirect_obstacle(redirects)
        # On a line that tree-sitter took for arguments, it has seen no keyword and no assignment.
        is_misread = bool(words) and (words[0].text in KEYWORDS or "=" in words[0].text)
        if any(child.type in _ASSIGNMENTS for child in children):
            obstacle = "sets a variable"
        elif any(word.kind == "unknown" for word in words):
            obstacle = SUBSTITUTES
        elif not words or words[0].kind != "literal" or is_misread:
            obstacle = obstacle or NOT_UNDERSTOOD
        text = self.source[children[0].start_byte : children[-1].end_byte].decode(errors="replace")
        if is_misread or not self._is_one_line(children):
            self.reading.give_up(text)
        part = Part(text, words, obstacle, self._files(redirects), fed_by)
        self._add(part)
        return part.program

    def _redirected(self, node: "Node", depth: int, fed_by: frozenset[str]) -> frozenset[str]:
        redirects = [child for child in node.children if child.type in _REDIRECTS]
        obstacle = self._redirect_obstacle(redirects)
        if any(len(redirect.children_by_field_name("destination")) > 1 for redirect in redirects):
            # tree-sitter takes the arguments after a redirect for more destinations: `git >/dev/null push`.
            self.reading.give_up(self._text(node))
        elif obstacle or not self._is_one_line(node.children):
            self._add(Part(self._text(node), (), obstacle or NOT_UNDERSTOOD, self._files(redirects)))
        found = frozenset[str]()
        for child in node.named_children:
            is_redirect = child.type in _REDIRECTS
            found |= self._inside(child, depth) if is_redirect else self.statement(child, depth + 1, fed_by)
        return found

    def _inside(self, node: "Node", depth: int) -> frozenset[str]:
        """Judge the commands within a construct too, so that a deny rule or a quorum still reaches them."""
        if depth > MAX_DEPTH:
            raise _TooComplex
        if node.type == "heredoc_body":
            for backticked in re.findall(r"`([^`]+)`", self._text(node)) if self._expands(node) else ():
                self.reading.script(backticked, wrapping=self.wrapping + 1)
        found = frozenset[str]()
        for child in node.named_children:
            if child.type in _STATEMENTS:
                found |= self.statement(child, depth + 1, frozenset())
            else:
                found |= self._inside(child, depth + 1)
        return found

    def _expands(self, body: "Node") -> bool:
        siblings = body.parent.children if body.parent else []
        delimiters = [self._text(node) for node in siblings if node.type == "heredoc_start"]
        return not any(mark in delimiter for delimiter in delimiters for mark in "'\"\\")

    def _redirect_obstacle(self, redirects: Sequence["Node"]) -> str:
        for redirect in redirects:
            if redirect.type != "file_redirect":
                return "uses a here-document"
            if not _HARMLESS_REDIRECT.fullmatch(self._text(redirect)):
                return REDIRECTS
        return ""

    def _files(self, redirects: Sequence["Node"]) -> tuple[str, ...]:
        return tuple(word_of(self._text(node)).text for node in self._destinations(redirects))

    def _destinations(self, redirects: Sequence["Node"]) -> Iterator["Node"]:
        for redirect in redirects:
            if not _HARMLESS_REDIRECT.fullmatch(self._text(redirect)):
                yield from redirect.children_by_field_name("destination")

    def _is_one_line(self, nodes: Sequence["Node"]) -> bool:
        return all(
            _BETWEEN_WORDS.fullmatch(self.source, left.end_byte, right.start_byte)
            or (right.type in _REDIRECTS and _TOUCHING_REDIRECT.match(self.source, left.end_byte))
            for left, right in pairwise(nodes)
        )

    def _add(self, part: Part) -> None:
        self.reading.add(part, wrapping=self.wrapping)

    def _text(self, node: "Node") -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")


def _parser() -> "Parser":
    """One for each thread, as a parser keeps state."""
    if not hasattr(_local, "parser"):
        import tree_sitter
        import tree_sitter_bash

        _local.parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    parser: Parser = _local.parser
    return parser
