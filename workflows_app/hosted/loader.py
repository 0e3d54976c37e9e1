"""From a workflow's text to its definition."""

import hashlib
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from events_app.common.config.faults import MAX_FAULTS, Fault, FaultyFile
from events_app.common.config.toml import parse_toml, validate
from workflows_app.hosted import checks, trigger_checks
from workflows_app.hosted.definition import Workflow


@dataclass(frozen=True)
class Version:
    workflow: Workflow
    hash: str
    text: str
    file: str


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def parse(text: str, file: str) -> Workflow:
    """Check only the shape of a workflow, so that a pinned version stays readable when rules tighten."""
    return validate(_shape(), parse_toml(text, file), file)


def load(text: str, file: str) -> Version:
    data = parse_toml(text, file)
    if faults := checks.too_many(data, file):
        raise FaultyFile(faults[:MAX_FAULTS])
    workflow = validate(_shape(), data, file)
    faults = checks.faults_of(workflow, file)
    faults += [Fault(file, *problem) for problem in trigger_checks.problems(workflow)]
    if faults:
        raise FaultyFile(faults[:MAX_FAULTS])
    return Version(workflow, hash_of(text), text, file)


@cache
def _shape() -> TypeAdapter[Workflow]:
    return TypeAdapter(Workflow)
