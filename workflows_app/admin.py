from collections.abc import Iterator

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from events_app.admin.base import RecordAdmin, column
from events_app.admin.display import (
    Section,
    block,
    difference,
    facts,
    joined,
    link,
    list_link,
    note,
    short,
    table,
    text,
)
from events_app.admin.filters import ByDate, by_column
from events_app.admin.keyset import Narrowing
from events_app.admin.summaries import DOT
from events_app.common.config.faults import FaultyFile
from events_app.common.errors import NotFound
from events_app.encoding import address_of
from workflows_app.models import WorkflowVersion

VERSIONS_LISTED = 50
FILES_COMPARED = 50


@admin.register(WorkflowVersion)
class WorkflowVersionAdmin(RecordAdmin):
    key = "event_id"
    list_display = ["workflow", "version", "first_used", "from_file"]
    list_display_links = ["workflow", "version"]
    list_filter = [ByDate, by_column("workflow_id", "workflow")]
    search_fields = ["workflow_id", "file"]
    search_help_text = "A version's hash, or text in a workflow's id or file name."

    workflow = column("Workflow", "workflow_id")
    first_used = column("First used (UTC)", "pinned_at")
    from_file = column("File", "file")

    def search(self, term: str) -> Narrowing:
        return Narrowing(indexed=[Q(hash=term)]) if len(term) == 64 else super().search(term)

    def shown_with(self, term: str) -> Q:
        return super().shown_with(term) | Q(hash__startswith=term.lower())

    def version(self, version: WorkflowVersion) -> SafeString:
        return short(version.hash, 12)

    def sections(self, request: HttpRequest, row: WorkflowVersion) -> Iterator[Section]:
        about = {
            "Workflow": row.workflow_id,
            "Hash": row.hash,
            "File": row.file,
            "First used (UTC)": link("event", row.event_id, row.pinned_at),
            "Sessions": joined(
                [
                    list_link("session", "On this version", version=row.hash),
                    list_link("session", "On any version", workflow=row.workflow_id),
                ],
                DOT,
            ),
        }
        yield Section("Version", facts(about))
        yield Section("Graph", _graph(row))
        family = WorkflowVersion.objects.filter(workflow_id=row.workflow_id).order_by("-event_id")
        if asked := request.GET.get("against"):
            other = family.filter(hash=asked).first() if asked.isalnum() else None
            if other is None:
                raise NotFound("This workflow has no such version to compare with.")
        else:
            other = family.filter(event_id__lt=row.event_id).first()
        if other:
            yield Section(f"Changes from version {other.hash[:12]}", _changes(other, row))
        listed = (
            (link("version", each.hash, each.hash[:12]), each.pinned_at, _comparison(each, row))
            for each in family[:VERSIONS_LISTED]
        )
        yield Section("Newest versions", table(["Version", "First used (UTC)", "Difference"], listed))
        yield _definition(row)


def _comparison(other: WorkflowVersion, shown: WorkflowVersion) -> SafeString:
    if other == shown:
        return text("This one")
    return format_html('<a href="?against={}">Compare with it</a>', other.hash)


def _is_guided(version: WorkflowVersion) -> bool:
    return not version.file.endswith(".toml")


def _graph(version: WorkflowVersion) -> SafeString:
    from workflows_app import versions
    from workflows_app.diagram import graph, svg
    from workflows_app.guided import versions as guided_versions

    try:
        shape = (
            guided_versions.graph_of(version.hash)
            if _is_guided(version)
            else graph.of(versions.load(version.hash))
        )
    except FaultyFile as error:
        return note("This version cannot be drawn:", error.message)
    return mark_safe(svg.svg(shape))


def _files(version: WorkflowVersion) -> dict[str, str]:
    """The text of each file by its name. A guided workflow has many."""
    from workflows_app import versions
    from workflows_app.guided import versions as guided_versions

    if not _is_guided(version):
        return {"": versions.text_of(version.hash)}
    folders = guided_versions.load(version.hash).library.items()
    return {f"{name}/{path}": file.text for name, folder in folders for path, file in folder.files.items()}


def _changes(old: WorkflowVersion, new: WorkflowVersion) -> SafeString:
    before, after = _files(old), _files(new)
    changed = [name for name in sorted(before.keys() | after.keys()) if before.get(name) != after.get(name)]
    shown = [
        difference(
            before.get(name, ""), after.get(name, ""), f"{old.hash[:12]} {name}", f"{new.hash[:12]} {name}"
        )
        for name in changed[:FILES_COMPARED]
    ]
    if len(changed) > FILES_COMPARED:
        shown.append(note("Also changed:", ", ".join(changed[FILES_COMPARED:])))
    return joined(shown) if shown else note("The text is the same.")


def _definition(version: WorkflowVersion) -> Section:
    files = _files(version)
    if not _is_guided(version):
        return Section("Text", block(files[""]))
    listed = ([link("artifact", address_of(files[name]), name)] for name in sorted(files))
    return Section("Files", table(["File"], listed))
