"""What tells a session from the others in a list: its workflow's title, and what it is about."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from events_app import canonical
from events_app.common.errors import CorrexError
from events_app.common.masking import column_text
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads.guided import GuidedOpened
from events_app.payloads.sessions import SessionStarted
from events_app.projections import Remade, projection
from events_app.store import sql
from sessions_app.models import Caption
from workflows_app import versions

LINE = 200
LONGEST_SEARCHED = 4000

# The inputs that say best what a session is for, in that order.
_TELLING = ("task", "user_request", "title")


@projection(Caption, on=[SessionStarted, GuidedOpened], forgets=Remade({Caption: "session_id"}))
def project_captions(events: Sequence[Event]) -> None:
    for event in events:
        match event.payload:
            case SessionStarted(kind="hosted", workflow_hash=pinned, inputs=inputs):
                columns = columns_of(_title_of(pinned), inputs)
            case SessionStarted(kind="governed", inputs=inputs, workspace=workspace):
                # An agent's name for its run is most often a random id, so its folder says more.
                named = (
                    {} if event.is_erased else {"folder": workspace.path, "run": inputs.get("session", "")}
                )
                columns = columns_of("", named)
            case GuidedOpened(workflow_title=title, variables=variables):
                columns = columns_of(title, {"user_request": variables.get("user_request", "")})
            case _:
                continue
        sql.insert(Caption._meta.db_table, ("session_id", *columns), [(event.session_id, *columns.values())])


def columns_of(title: str, inputs: JsonObject) -> dict[str, str]:
    # The shortest first, so that a long text does not crowd out an order's number.
    texts = sorted(_texts([title, inputs]), key=lambda text: (len(text), text))
    words = folded("\n".join(texts)[:LONGEST_SEARCHED])
    columns = {"title": title[:LINE], "about": about(inputs), "words": words}
    return {name: column_text(text) for name, text in columns.items()}


def folded(text: str) -> str:
    """Text as it is searched. SQLite itself ignores the case of ASCII letters only."""
    return unicodedata.normalize("NFKC", text).casefold()


def about(inputs: JsonObject) -> str:
    for name in _TELLING:
        if isinstance(text := inputs.get(name), str) and text.strip():
            return " ".join(text.strip()[:LINE].split())
    return in_a_line(dict(sorted(inputs.items())))


def in_a_line(values: JsonObject) -> str:
    shown = {name: one if isinstance(one, str) else canonical.dumps(one) for name, one in values.items()}
    # The shortest first, so that a long text does not crowd out an amount or a path.
    pairs = sorted(
        (f"{name}: {text[:LINE]}" for name, text in shown.items() if text), key=lambda pair: len(pair) > 60
    )
    return " ".join(", ".join(pairs)[:LINE].split())


def _title_of(content_hash: str) -> str:
    try:
        return versions.load(content_hash).title
    except CorrexError:
        # A session stays listed even when this release cannot load the version that it ran on.
        return ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)[:LONGEST_SEARCHED]
