"""Markdown resources, and the links that techniques make to them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from events_app.common.config.faults import FaultyFile
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from workflows_app.guided.file_set import Library
from workflows_app.guided.markdown import MarkdownSection, outline, split_front_matter, without_front_matter

_LINK = re.compile(
    r"\]\((?:\.\.?/)*+(?:(?P<workflow>[\w.-]+)/)?resources/(?P<slug>[\w./-]+)\.md(?P<anchor>#[^)\s]{0,300})?\)"
)


class UnknownResource(NotFound):
    code = "unknown_resource"


@dataclass(frozen=True)
class Resource:
    id: str
    version: str
    text: str

    @cached_property
    def outline(self) -> MarkdownSection:
        return outline(self.text)


def with_fetchable_links(text: str, home: str, reader: str) -> tuple[str, list[str]]:
    """The text with each link to a resource as an id that a session of `reader` can fetch, and those ids."""
    refs = []

    def rewrite(link: re.Match[str]) -> str:
        workflow = link["workflow"] or (home if home != reader or "/" in link["slug"] else "")
        refs.append(f"{workflow}/" * bool(workflow) + link["slug"] + (link["anchor"] or ""))
        return f"]({refs[-1]})"

    return _LINK.sub(rewrite, text), refs


def workflow_of(ref: str, reader: str) -> str:
    named, slash, _ = ref.partition("#")[0].partition("/")
    return named if slash else reader


def slug_of(title: str) -> str:
    return re.sub(r"\s+", "-", re.sub(r"[^a-z0-9_\s-]", "", title.strip().lower()))


class Resources:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._read: dict[tuple[str, str], Resource] = {}

    def get(self, ref: str, reader: str) -> Resource:
        """`ref` is `[workflow/]slug[.md][#anchor]`."""
        name, _, anchor = ref.partition("#")
        resource = self._find(workflow_of(ref, reader), name.split("/", 1)[-1].removesuffix(".md"))
        if resource is None:
            raise UnknownResource(f"Resource not found: {name!r} in workflow {workflow_of(ref, reader)!r}.")
        if not anchor:
            return resource
        for at, heading in enumerate(resource.outline.headings):
            if slug_of(heading.title) == anchor:
                return replace(resource, text=replace(resource.outline.under(at), start=heading.line).text)
        raise UnknownResource(f"MarkdownSection not found: resource {name!r} has no heading {anchor!r}.")

    def _find(self, workflow_id: str, slug: str) -> Resource | None:
        folder = self._library.get(workflow_id)
        if folder is None:
            return None
        if f"resources/{slug}.md" in folder.files:
            return self._parsed(workflow_id, f"resources/{slug}.md")
        readable = (path for path, file in folder.files.items() if not file.problem)
        every = (self._parsed(workflow_id, path) for path in readable if path.startswith("resources/"))
        return next((resource for resource in every if resource.id == slug), None)

    def _parsed(self, workflow_id: str, path: str) -> Resource:
        if (workflow_id, path) not in self._read:
            text = self._library[workflow_id].read(path)
            front: JsonObject = {}
            # Only agents read a resource, so front matter that is not YAML need not keep it from them.
            with suppress(FaultyFile):
                front, _ = split_front_matter(text, path)
            metadata = front.get("metadata")
            version = front.get("version") or (isinstance(metadata, dict) and metadata.get("version"))
            name = front.get("name") or path.removeprefix("resources/").removesuffix(".md")
            body = without_front_matter(text).strip("\n")
            self._read[workflow_id, path] = Resource(str(name), str(version or ""), body)
        return self._read[workflow_id, path]
