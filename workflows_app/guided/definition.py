"""A guided workflow with its activities loaded and its fragments put in place."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.config.toml import validate
from events_app.common.values import JsonObject
from workflows_app.diagram.graph import Edge, Graph, Node
from workflows_app.guided.composition import Composer
from workflows_app.guided.file_schemas import (
    Activity,
    CheckpointStep,
    Fragments,
    RuleRef,
    TechniqueStep,
    walk,
)
from workflows_app.guided.file_set import META, Folder, Library
from workflows_app.guided.resources import Resources
from workflows_app.guided.yaml_text import parse_yaml

TERMINAL = "__terminal__"

_ACTIVITY = TypeAdapter(Activity)
_ACTIVITY_FILE = re.compile(r"([0-9]{1,9})-([^/]+)\.ya?ml")


class Exit(NamedTuple):
    """A way out of an activity. `condition` is in the words that an agent reports it with."""

    to: str
    condition: str = ""
    is_default: bool = False


@dataclass(frozen=True, eq=False)
class Placed:
    """An activity, and the workflow whose techniques and fragments it uses."""

    activity: Activity
    home: str
    file: str
    prefix: str = ""

    @cached_property
    def checkpoints(self) -> list[CheckpointStep]:
        return [step for step in walk(self.activity.steps) if isinstance(step, CheckpointStep)]

    @cached_property
    def technique_steps(self) -> list[TechniqueStep]:
        return [step for step in walk(self.activity.steps) if isinstance(step, TechniqueStep)]

    @cached_property
    def exits(self) -> list[Exit]:
        exits = [Exit(way.to, str(way.condition or ""), way.is_default) for way in self.activity.transitions]
        exits += [
            Exit(branch.transition_to, str(branch.condition or ""), branch.is_default)
            for decision in self.activity.decisions
            for branch in decision.branches
            if branch.transition_to
        ]
        return exits + [
            Exit(option.effect.transition_to, f"checkpoint:{step.id}:{option.id}")
            for step in self.checkpoints
            for option in step.options
            if option.effect and option.effect.transition_to
        ]

    def checkpoint(self, checkpoint_id: str) -> CheckpointStep | None:
        """Find a checkpoint by its exact id, or else by what precedes the `#` that marks a loop's pass."""
        base = checkpoint_id.partition("#")[0]
        alike = [step for step in self.checkpoints if step.id.partition("#")[0] == base]
        return next((step for step in alike if step.id == checkpoint_id), alike[0] if alike else None)


class Dropped(NamedTuple):
    file: str
    activity_id: str
    faults: tuple[Fault, ...]


class Definition:
    """A guided workflow. One that cannot run raises `FaultyFile`, while a bad activity is only `dropped`."""

    def __init__(self, workflow_id: str, library: Library) -> None:
        self.id = workflow_id
        self.library = library
        self.folder = library[workflow_id]
        self.file = self.folder.place(self.folder.manifest_path)
        self.manifest = self.folder.manifest
        self.composer = Composer(library, reader=workflow_id)
        self.resources = Resources(library)
        rules = self.manifest.rules
        self.orchestrator_rules = self._rules([*rules.workflow, *rules.universal])
        self.worker_rules = self._rules([*rules.activity, *rules.universal])
        self.activities: dict[str, Placed] = {}
        self.dropped: list[Dropped] = []
        self._load_own_activities()
        for number, listed in enumerate(self.manifest.activities):
            placed = self._listed(listed, f"activities.{number}")
            self.activities.setdefault(placed.activity.id, placed)

    @cached_property
    def inventory(self) -> str:
        """Every file that a session may be served, by its SHA-256. Its own hash names the version."""
        files = {
            name: {
                path: {"problem": file.problem} if file.problem else file.address
                for path, file in folder.files.items()
            }
            for name, folder in self.library.items()
        }
        return json.dumps({"workflow": self.id, "files": files}, indent=1, sort_keys=True)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.inventory.encode()).hexdigest()

    @cached_property
    def defaults(self) -> JsonObject:
        declared = self.manifest.variables
        return {
            item.name: item.default_value for item in declared if "default_value" in item.model_fields_set
        }

    @cached_property
    def variable_types(self) -> dict[str, str]:
        return {variable.name: variable.type for variable in self.manifest.variables}

    @cached_property
    def last_activities(self) -> frozenset[str]:
        """Those that the workflow leads to, and that only a checkpoint's answer can lead out of."""
        entered = {way.to for placed in self.activities.values() for way in placed.exits}
        return frozenset(
            name
            for name, placed in self.activities.items()
            if name in entered and not placed.activity.transitions and not placed.activity.decisions
        )

    @cached_property
    def graph(self) -> Graph:
        labels: dict[tuple[str, str], list[str]] = {}
        for name, placed in self.activities.items():
            for way in placed.exits:
                if way.to in self.activities:
                    label = way.condition or ("otherwise" if len(placed.exits) > 1 else "")
                    labels.setdefault((name, way.to), []).append(label)
        start = self.manifest.initial_activity
        return Graph(
            nodes=tuple(Node(name, "activity", item.activity.name) for name, item in self.activities.items()),
            edges=tuple(Edge(*ends, " | ".join(dict.fromkeys(texts))) for ends, texts in labels.items()),
            start=start if start and start in self.activities else next(iter(self.activities), ""),
        )

    def _load_own_activities(self) -> None:
        under = f"{self.manifest.activities_dir.strip('/').removeprefix('./')}/"
        found = [
            (int(named[1]), path, named[2])
            for path in self.folder.files
            if path.startswith(under) and (named := _ACTIVITY_FILE.fullmatch(path.removeprefix(under)))
        ]
        for _, path, activity_id in sorted(found):
            file = self.folder.place(path)
            try:
                if earlier := self.activities.get(activity_id):
                    raise FaultyFile([Fault(file, "id", f"is also the id of {earlier.file}")])
                self.activities[activity_id] = self._from_file(self.folder, path)
            except FaultyFile as error:
                self.dropped.append(Dropped(file, activity_id, error.faults))

    def _listed(self, listed: str | JsonObject, field: str) -> Placed:
        if isinstance(listed, dict):
            return Placed(self._activity(listed, self.id, self.file, field), self.id, self.file)
        home, _, rest = listed.partition("/") if "/" in listed else (self.id, "", listed)
        if (folder := self.library.get(home)) and _ACTIVITY_FILE.fullmatch(rest.rpartition("/")[2]):
            for path in (f"{folder.manifest.activities_dir}/{rest}", rest):
                if path in folder.files:
                    return self._from_file(folder, path)
        raise FaultyFile([Fault(self.file, field, f"there is no activity file {listed!r}")])

    def _from_file(self, folder: Folder, path: str) -> Placed:
        file = folder.place(path)
        prefix, _, named = path.rpartition("/")[2].rpartition(".")[0].partition("-")
        activity = self._activity(parse_yaml(folder.read(path), file), folder.id, file)
        if activity.id != named:
            raise FaultyFile([Fault(file, "id", f"must be {named!r}, as in the file's name")])
        return Placed(activity, folder.id, file, prefix)

    def _activity(self, data: Any, home: str, file: str, field: str = "") -> Activity:
        activity = validate(_ACTIVITY, data, file, under=field)
        if not any(isinstance(step, CheckpointStep) and step.ref for step in walk(activity.steps)):
            return activity
        return validate(_ACTIVITY, self._with_fragments(data, home, file), file, under=field)

    def _with_fragments(self, step: JsonObject, home: str, file: str) -> JsonObject:
        if "steps" in step:
            return step | {"steps": [self._with_fragments(inner, home, file) for inner in step["steps"]]}
        if not (ref := step.get("ref")):
            return step
        field = f"steps.{step['id']}.ref"
        for fragments, name in self._fragments(ref, home):
            if fragment := fragments.checkpoints.get(name):
                if fragment.condition and step.get("condition"):
                    raise FaultyFile([Fault(file, field, "the step and its fragment both have a condition")])
                own = {key: value for key, value in step.items() if key != "ref" and value is not None}
                return fragment.as_written() | own
        raise FaultyFile([Fault(file, field, f"there is no checkpoint fragment {ref!r}")])

    def _rules(self, rules: Sequence[str | RuleRef]) -> list[str]:
        texts: list[str] = []
        for rule in rules:
            found = rule if isinstance(rule, str) else self._rule_fragment(rule.ref)
            texts += [found] if isinstance(found, str) else found
        return list(dict.fromkeys(texts))

    def _rule_fragment(self, ref: str) -> str | list[str]:
        for fragments, name in self._fragments(ref, self.id):
            if name in fragments.rules:
                return fragments.rules[name]
        raise FaultyFile([Fault(self.file, "rules", f"there is no rule fragment {ref!r}")])

    def _fragments(self, ref: str, home: str) -> Iterator[tuple[Fragments, str]]:
        named, _, name = ref.rpartition("::")
        for workflow_id in [named] if named else [home, META]:
            if folder := self.library.get(workflow_id):
                yield folder.manifest.fragments, name
