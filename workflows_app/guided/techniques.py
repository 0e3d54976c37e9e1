"""One technique file, read into its parts."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.config.toml import validate
from events_app.common.values import JsonObject
from workflows_app.guided.file_schemas import Version
from workflows_app.guided.markdown import MarkdownSection, outline, split_front_matter

_ITEM = re.compile(r"\s*(?:[-*]|\d+\.)\s+")
_NUMBER = re.compile(r"^\d+\.\s*")
_MISNAMED = {"input": "Inputs", "output": "Outputs", "output(s)": "Outputs"}


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Part):
    id: str
    description: str = ""
    components: dict[str, str] = {}
    default: str | None = None


class Artifact(Part):
    name: Annotated[str, Field(pattern=r"^[^\s/\\]+\.[^\s/\\.]+$")]


class Output(Part):
    id: str
    description: str = ""
    components: dict[str, str] = {}
    artifact: Artifact | None = None
    audience: Literal["human", "agent"] | None = None


class Block(Part):
    title: str = ""
    steps: list[str]


class Technique(Part):
    """A markdown file in a workflow's techniques folder, as it is once its headings are read."""

    id: str
    version: Version
    capability: Annotated[str, Field(min_length=1)]
    inputs: list[Input] = []
    protocol: list[Block] = []
    outputs: list[Output] = []
    rules: dict[str, str] = {}


_TECHNIQUE = TypeAdapter(Technique)


def parse_technique(technique_id: str, text: str, file: str) -> Technique:
    front, body = split_front_matter(text, file)
    metadata = front.get("metadata")
    if not isinstance(metadata, dict) or "version" not in metadata:
        raise FaultyFile([Fault(file, "metadata.version", "is missing from the front matter")])
    data: JsonObject = {"id": technique_id, "version": metadata["version"]}
    for section in outline(body).parts(2):
        match name := section.title.lower():
            case "capability":
                data[name] = section.text
            case "inputs":
                data[name] = [_entry(part, ("default",)) for part in section.parts(3)]
            case "outputs":
                data[name] = [_entry(part, ("artifact", "audience")) for part in section.parts(3)]
            case "protocol":
                data[name] = _protocol(section)
            case "rules":
                data[name] = {part.title: part.text for part in section.parts(3)}
            case _ if name in _MISNAMED:
                raise FaultyFile([Fault(file, section.title, "is not a section", f"use {_MISNAMED[name]}")])
    return validate(_TECHNIQUE, data, file)


def _entry(section: MarkdownSection, reserved: tuple[str, ...]) -> JsonObject:
    entry: dict[str, Any] = {"id": section.title, "description": section.before(4).text, "components": {}}
    for part in section.parts(4):
        if (name := part.title.lower()) in reserved:
            value = part.text[1:-1] if re.fullmatch(r"`[^`]*`", part.text) else part.text
            entry[name] = {"name": value} if name == "artifact" else value
        else:
            entry["components"][part.title] = part.text
    return entry


def _protocol(section: MarkdownSection) -> list[JsonObject]:
    titled = [("", section.before(3)), *((_NUMBER.sub("", part.title), part) for part in section.parts(3))]
    return [{"title": title, "steps": _steps(part)} for title, part in titled if part.text]


def _steps(block: MarkdownSection) -> list[str]:
    """Each list item at any depth, and each paragraph that stands beside them."""
    numbers = range(block.start, block.end)
    if not any(_ITEM.match(block.lines[n]) for n in numbers if n not in block.fenced):
        return [block.text]
    steps: list[list[str]] = []
    after_blank = after_verbatim = False
    for number in numbers:
        line = block.lines[number]
        is_fenced = number in block.fenced
        is_verbatim = is_fenced or line.lstrip().startswith("|")
        if not is_fenced and not line.strip():
            after_blank = True
            continue
        if not is_fenced and (item := _ITEM.match(line)):
            steps.append([line[item.end() :].strip()])
        elif not steps or (after_blank and not is_verbatim and not line[0].isspace()):
            steps.append([line.strip()])
        elif is_verbatim or after_verbatim:
            steps[-1] += ["\n", line.rstrip()]
        else:
            steps[-1] += [" ", line.strip()]
        after_blank, after_verbatim = False, is_verbatim
    return ["".join(step) for step in steps]
