"""The files of some workflow folders, in memory. Every id is looked up here, never on disk."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter

from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.config.toml import validate
from workflows_app.guided.file_schemas import Manifest
from workflows_app.guided.yaml_text import parse_yaml

META = "meta"
MANIFESTS = ("workflow.yaml", "workflow.yml")

_MANIFEST = TypeAdapter(Manifest)
_QUALIFIER = re.compile(r"(?<![\w.-])([\w.-]{1,200}+)(?:::|/)")
_LINKED_WORKFLOW = re.compile(r"/([\w.-]{1,200}+)/resources/")


@dataclass(frozen=True)
class File:
    """A file's text or, if it has a `problem`, nothing."""

    text: str = ""
    problem: str = ""

    @cached_property
    def address(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Folder:
    """`files` is keyed by the path inside the folder."""

    id: str
    files: Mapping[str, File] = field(repr=False)

    def read(self, path: str) -> str:
        file = self.files[path]
        if file.problem:
            raise FaultyFile([Fault(self.place(path), "", file.problem)])
        return file.text

    def place(self, path: str) -> str:
        return f"{self.id}/{path}"

    @property
    def manifest_path(self) -> str:
        return next(path for path in MANIFESTS if path in self.files)

    @cached_property
    def manifest(self) -> Manifest:
        file = self.place(self.manifest_path)
        manifest = validate(_MANIFEST, parse_yaml(self.read(self.manifest_path), file), file)
        if manifest.id != self.id:
            raise FaultyFile([Fault(file, "id", f"must be the name of its folder, {self.id!r}")])
        return manifest

    @cached_property
    def has_techniques(self) -> bool:
        return any(path.startswith("techniques/") for path in self.files)

    @cached_property
    def mentions(self) -> frozenset[str]:
        """Every word that may be the id of a workflow which this one draws on."""
        return frozenset(
            name
            for path, file in self.files.items()
            for name in (_LINKED_WORKFLOW if path.endswith(".md") else _QUALIFIER).findall(file.text)
        )


Library = Mapping[str, Folder]
