"""A list as CSV: the columns that its page shows, and every row that its filters select."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.contrib.admin.utils import label_for_field, lookup_field
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.text import capfirst

from events_app.admin import downloads
from events_app.admin.display import NOTHING, text
from events_app.audit.export import csv_lines, inert

# Where a page shows only the start of a text or an id, the title has the rest.
_SHORTENED = re.compile(r'<span title="([^"]*)">[^<]*</span>')
_PASSAGE = re.compile(r" <mark>[^<]*</mark>")
_TAG = re.compile(r"<[^>]*>")


def download(request: HttpRequest, model_admin: Any, pages: Iterable[Sequence[Any]]) -> StreamingHttpResponse:
    name = str(model_admin.opts.verbose_name_plural).replace(" ", "-")
    return downloads.attachment(request, _lines(model_admin, pages), "csv", name=f"correx-{name}")


def cells(model_admin: Any, row: Any) -> list[str]:
    return [plain(lookup_field(name, row, model_admin)[2]) for name in model_admin.list_display]


def visible(model_admin: Any, row: Any) -> str:
    """What the list shows of a row, tooltips aside."""
    shown = (text(lookup_field(name, row, model_admin)[2]) for name in model_admin.list_display)
    return html.unescape(_TAG.sub("", "\n".join(shown)))


def plain(shown: object) -> str:
    markup = _PASSAGE.sub("", text(shown).replace(NOTHING, ""))
    return html.unescape(_TAG.sub("", _SHORTENED.sub(r"\1", markup))).replace("\N{NO-BREAK SPACE}", " ")


def _lines(model_admin: Any, pages: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    labels = (label_for_field(name, model_admin.model, model_admin) for name in model_admin.list_display)
    yield csv_lines([[capfirst(str(label)) for label in labels]])
    for rows in pages:
        yield csv_lines(map(inert, cells(model_admin, row)) for row in rows)
