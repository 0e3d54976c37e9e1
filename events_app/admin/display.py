"""Pieces of the admin's pages. Everything passes `text`, so stored text is inert and hides nothing."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib.admin.utils import quote
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from events_app.common.actors import SYSTEM, Actor
from events_app.common.visible_text import reveal
from events_app.encoding import address_of
from events_app.envelope import SYSTEM_STREAM

LONGEST_SHOWN = 200_000
# How much of a shortened text its tooltip, and so an export of the list, has.
LONGEST_HINT = 2000
MOST_VALUES = 5000
DEEPEST = 20

# Each kind of record by the name of its admin. The other apps' are reached by name alone.
_ADMINS = {
    "event": "events_app_storedevent",
    "artifact": "events_app_artifact",
    "version": "workflows_app_workflowversion",
    "approval": "approvals_app_approval",
    "vote": "approvals_app_vote",
    "grant": "approvals_app_grant",
    "policy": "approvals_app_policyversion",
    "session": "sessions_app_session",
    "action": "sessions_app_action",
    "denied": "sessions_app_deniedcall",
}
_LINKED_FIELDS = {
    "approval_id": "approval",
    "replaces": "approval",
    "grant_id": "grant",
    "session_id": "session",
    "child_id": "session",
}
NOTHING = SafeString('<span class="quiet">\N{EM DASH}</span>')


class Section(NamedTuple):
    title: str
    body: SafeString


def text(value: object) -> SafeString:
    if isinstance(value, SafeString):
        return value
    if value is None or value == "":
        return NOTHING
    if isinstance(value, datetime):
        return format_html(
            '<time><span class="nowrap">{}</span> {}</time>',
            *f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}".split(),
        )
    if isinstance(value, Actor):
        return person(value.kind, value.name)
    if isinstance(value, bool):
        value = "yes" if value else "no"
    return format_html("{}", reveal(str(value)))


def brief(value: str, length: int = 120) -> SafeString:
    line = cut(value, length).replace("\n", " ")
    return text(line) if line == value else _shortened(line, cut(value, LONGEST_HINT))


def cut(value: str, length: int) -> str:
    return value if len(value) <= length else f"{value[: length - 1]}\N{HORIZONTAL ELLIPSIS}"


def short(key: object, length: int = 8) -> SafeString:
    return _shortened(str(key)[:length], str(key))


def _shortened(shown: str, whole: str) -> SafeString:
    return format_html('<span title="{}">{}</span>', reveal(whole), reveal(shown))


def person(kind: str, name: str) -> SafeString:
    shown = format_html('<span class="person" data-kind="{}">{}</span>', reveal(kind), text(name))
    # An account from before that name was reserved must not pass for the program.
    if kind == "system" or (kind == "user" and name.casefold() != SYSTEM.name.casefold()):
        return shown
    return format_html('{} <span class="quiet">({})</span>', shown, text(kind))


def badge(value: str | None) -> SafeString:
    if not value:
        return NOTHING
    return format_html('<span class="badge" data-value="{}">{}</span>', value, text(value.replace("_", " ")))


def status(value: str, erased_at: datetime | None) -> SafeString:
    return joined([badge(value), badge("erased")]) if erased_at else badge(value)


def joined(parts: Iterable[object], separator: str = " ") -> SafeString:
    return format_html_join(separator, "{}", ((text(part),) for part in parts))


def page_url(kind: str, key: object) -> str:
    return reverse(f"admin:{_ADMINS[kind]}_change", args=[quote(str(key))])


def link(kind: str, key: object, label: object = None) -> SafeString:
    if not key:
        return NOTHING
    return format_html('<a href="{}">{}</a>', page_url(kind, key), text(label or key))


def list_link(kind: str, label: object, /, **parameters: object) -> SafeString:
    address = reverse(f"admin:{_ADMINS[kind]}_changelist")
    return format_html('<a href="{}?{}">{}</a>', address, urlencode(parameters), text(label))


def stream_link(stream: object) -> SafeString:
    """Link to all the events of a session, an outside request or the system."""
    return list_link("event", "system" if stream == SYSTEM_STREAM else short(stream), q=stream)


def facts(pairs: Mapping[str, object]) -> SafeString:
    """A table of labelled values, without those that are None."""
    cells = ((text(label), text(value)) for label, value in pairs.items() if value is not None)
    rows = format_html_join("", '<tr><th scope="row">{}</th><td>{}</td></tr>', cells)
    return format_html('<table class="facts">{}</table>', rows)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> SafeString:
    cells = [(format_html_join("", "<td>{}</td>", ((text(cell),) for cell in row)),) for row in rows]
    if not cells:
        return note("None.")
    return format_html(
        '<div class="wide"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>',
        format_html_join("", '<th scope="col">{}</th>', ((heading,) for heading in headings)),
        format_html_join("", "<tr>{}</tr>", cells),
    )


def note(*parts: object) -> SafeString:
    return format_html('<p class="note">{}</p>', joined(parts))


def block(content: str, *, is_diff: bool = False) -> SafeString:
    shown = content[:LONGEST_SHOWN]
    if is_diff:
        changes = {"+": "added", "-": "removed", "@": "hunk"}
        lines = ((changes.get(line[:1], "same"), reveal(line)) for line in shown.split("\n"))
        whole = format_html("<pre>{}</pre>", format_html_join("\n", '<span class="{}">{}</span>', lines))
    else:
        whole = format_html("<pre>\n{}</pre>", reveal(shown))
    if len(content) <= LONGEST_SHOWN:
        return whole
    rest = f"The first {LONGEST_SHOWN:,} of {len(content):,} characters. An export has all of them."
    return joined([whole, note(rest)])


def difference(old: str, new: str, old_name: str, new_name: str) -> SafeString:
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), old_name, new_name, lineterm="")
    changes = "\n".join(lines)
    return block(changes, is_diff=True) if changes else note("The text is the same.")


def data(value: Any) -> SafeString:
    """JSON as nested tables, with text as it was written and ids as links."""
    return _Tree().render(value, "", 0)


class _Tree:
    def __init__(self) -> None:
        self.values_left = MOST_VALUES

    def render(self, value: Any, name: str, depth: int) -> SafeString:
        self.values_left -= 1
        if value in ("", [], (), {}):
            return SafeString('<span class="quiet">(empty)</span>')
        if isinstance(value, str):
            return self._string(value, name)
        if not isinstance(value, dict | list | tuple):
            return text(value)
        rows = []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            if self.values_left < 0 or depth > DEEPEST:
                rows.append(
                    (text("\N{HORIZONTAL ELLIPSIS}"), note("Too much to show; an export has it all."))
                )
                break
            rows.append((text(key), self.render(item, str(key), depth + 1)))
        cells = format_html_join("", '<tr><th scope="row">{}</th><td>{}</td></tr>', rows)
        return format_html('<table class="facts">{}</table>', cells)

    def _string(self, value: str, name: str) -> SafeString:
        if name in _LINKED_FIELDS and len(value) == 36 and value.replace("-", "").isalnum():
            return link(_LINKED_FIELDS[name], value)
        if name in ("workflow_hash", "policy_hash") and len(value) == 64:
            return list_link("version" if name == "workflow_hash" else "policy", value, q=value)
        if len(value) > LONGEST_SHOWN:
            return joined(
                [block(value), note(list_link("artifact", "Find the artifact", q=address_of(value)))]
            )
        if "\n" in value or len(value) > 160:
            return block(value, is_diff=name == "preview" and value.startswith("--- "))
        return format_html('<span class="exact">{}</span>', text(value))
