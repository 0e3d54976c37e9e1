"""Finding the technique that a ref names, merging in what it inherits, and bundling several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.values import JsonObject
from workflows_app.guided.file_set import META, Library
from workflows_app.guided.resources import with_fetchable_links
from workflows_app.guided.techniques import Block, Part, Technique, parse_technique

CONTRACT = "TECHNIQUE"

_INHERITED = "Declared for all techniques of the enclosing group or workflow. Use those that this one needs."


class Found(NamedTuple):
    """`groups` are the folders around the technique, outermost first; `links` are its resources' ids."""

    home: str
    groups: tuple[str, ...]
    technique: Technique
    links: tuple[str, ...]


@dataclass
class Bundle:
    techniques: dict[str, JsonObject] = field(default_factory=dict)
    rules: list[list[str]] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)


class Composer:
    """Techniques as a session of the workflow `reader` is given them."""

    def __init__(self, library: Library, *, reader: str) -> None:
        self._library = library
        self._reader = reader
        self._parsed: dict[tuple[str, str], Found | tuple[Fault, ...]] = {}

    def faults_in(self, home: str, path: str) -> tuple[Fault, ...]:
        parsed = self._parse(home, path)
        return () if isinstance(parsed, Found) else parsed

    def find(self, ref: str, scope: str) -> Found | None:
        named, names = self._split(ref)
        stem = "/".join(["techniques", *names])
        for home in [named] if named else [scope, META]:
            if found := self._at(home, f"{stem}.md") or self._at(home, f"{stem}/{CONTRACT}.md"):
                return found
        return None

    def find_for_step(self, ref: str, activity_id: str, scope: str) -> Found | None:
        in_own_group = None if "::" in ref else self._find_in_group(activity_id, ref, scope)
        return in_own_group or self.find(ref, scope)

    def ancestors(self, found: Found) -> list[Found]:
        """The contracts above a technique, in the workflow that holds it, outermost first."""
        folders = (["techniques", *found.groups[:depth]] for depth in range(len(found.groups) + 1))
        contracts = (self._at(found.home, "/".join([*folder, f"{CONTRACT}.md"])) for folder in folders)
        return [contract for contract in contracts if contract and contract != found]

    def compose(self, found: Found) -> JsonObject:
        own = found.technique
        above = [ancestor.technique for ancestor in self.ancestors(found)]
        protocol = [*_blocks(above, "initial"), *own.protocol, *_blocks(above[::-1], "final")]
        composed = {
            "id": own.id,
            "version": own.version,
            "capability": own.capability,
            "inputs": _plain(own.inputs),
            "inherited_inputs": _inherited(own, above, "inputs"),
            "protocol": _plain(protocol),
            "outputs": _plain(own.outputs),
            "inherited_outputs": _inherited(own, above, "outputs"),
            "rules": {name: text for source in [*above, own] for name, text in source.rules.items()},
        }
        return {key: value for key, value in composed.items() if value}

    def bundle(self, refs: Iterable[str], scope: str, *, homes: Mapping[str, str] | None = None) -> Bundle:
        """`homes` has the refs of a borrowed activity, which are looked up in its own workflow."""
        bundle, touched = Bundle(), []
        rules: list[tuple[str, str]] = []
        for ref in dict.fromkeys(refs):
            owner_ref, _, rule = ref.rpartition("::")
            home = (homes or {}).get(ref, scope)
            if found := self.find(ref, home):
                body = self.compose(found)
                kept = {key: value for key, value in body.items() if key not in ("id", "version", "rules")}
                bundle.techniques[self._key(ref, found)] = kept
                touched.append(found)
                continue
            owner = self.find(owner_ref, home) if owner_ref else None
            offered = owner.technique.rules if owner else {}
            if owner and rule in offered:
                rules.append((rule, offered[rule]))
                touched.append(owner)
            elif family := [(name, text) for name, text in offered.items() if name.startswith(f"{rule}-")]:
                rules += family
            else:
                bundle.unresolved.append(ref)
        root = self._at(scope, f"techniques/{CONTRACT}.md")
        for found in touched:
            groups = [contract for contract in self.ancestors(found) if contract.technique.id != CONTRACT]
            for source in filter(None, [found, *reversed(groups), root]):
                rules += source.technique.rules.items()
        bundle.rules = [list(rule) for rule in dict.fromkeys(rules)]
        return bundle

    def _find_in_group(self, group: str, name: str, scope: str) -> Found | None:
        path = f"techniques/{group}/{name}.md"
        return self._at(scope, path) or self._at(META, path)

    def _split(self, ref: str) -> tuple[str, list[str]]:
        """The workflow that a ref names, if any, and the names inside its techniques folder."""
        if "/" in ref:
            named, _, rest = ref.partition("/")
            return named, rest.split("::")
        first, *others = ref.split("::")
        if others and first in self._library and self._library[first].has_techniques:
            return first, others
        return "", [first, *others]

    def _key(self, ref: str, found: Found) -> str:
        named, names = self._split(ref)
        is_qualified = named or (len(names) > 1 and found.home != META)
        return f"{found.home}/" * bool(is_qualified) + "::".join(names)

    def _at(self, home: str, path: str) -> Found | None:
        if home not in self._library or path not in self._library[home].files:
            return None
        parsed = self._parse(home, path)
        return parsed if isinstance(parsed, Found) else None

    def _parse(self, home: str, path: str) -> Found | tuple[Fault, ...]:
        if (home, path) not in self._parsed:
            folder = self._library[home]
            _, *names = path.removesuffix(".md").split("/")
            if names[-1] == CONTRACT and len(names) > 1:
                names.pop()
            try:
                text, links = with_fetchable_links(folder.read(path), home, self._reader)
                technique = parse_technique(names[-1], text, folder.place(path))
                self._parsed[home, path] = Found(home, tuple(names[:-1]), technique, tuple(links))
            except FaultyFile as error:
                self._parsed[home, path] = error.faults
        return self._parsed[home, path]


def _plain(parts: Iterable[Part]) -> list[JsonObject]:
    return [part.model_dump(exclude_defaults=True) for part in parts]


def _blocks(techniques: Sequence[Technique], title: str) -> list[Block]:
    return [block for technique in techniques for block in technique.protocol if block.title.lower() == title]


def _inherited(own: Technique, above: Sequence[Technique], side: str) -> JsonObject:
    nearest = {entry.id: entry for ancestor in above for entry in getattr(ancestor, side)}
    for entry in getattr(own, side):
        nearest.pop(entry.id, None)
    return {"note": _INHERITED, "items": _plain(nearest.values())} if nearest else {}
