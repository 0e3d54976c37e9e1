"""What the workflows folder holds, in terms that hosted and guided workflows share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from django.conf import settings

from events_app.common.config.faults import Fault
from events_app.common.errors import CorrexError
from workflows_app.diagram.graph import Graph
from workflows_app.hosted.loader import Version

EXAMPLES = Path(__file__).parent / "examples"


class UnknownWorkflow(CorrexError):
    code = "unknown_workflow"


@dataclass(frozen=True)
class WorkflowEntry:
    """One file or guided folder. It can be run if it has no faults; `version` is for hosted ones."""

    id: str
    kind: Literal["hosted", "guided"]
    file: str
    title: str = ""
    description: str = ""
    text: str = ""
    hash: str = ""
    graph: Graph | None = None
    faults: tuple[Fault, ...] = ()
    version: Version | None = None
    team: str | None = None

    @property
    def is_untouched_example(self) -> bool:
        """A first start installs the examples, so what one of them lacks is no fault of the installation."""
        example = EXAMPLES / Path(self.file).name
        return example.is_file() and self.text == example.read_text()


def claimed_team(text: str) -> str | None:
    """The team that a faulty TOML or YAML file seems to name, so that a typo does not show it to everyone."""
    found = re.search(r"""^[ \t]*["']?teams?["']?[ \t]*[=:][ \t\["']*([^\s"'\],{]+)""", text, re.M | re.I)
    return found[1] if found else None


def workflows_folder() -> Path:
    return Path(settings.CORREX_CONFIG_DIR, "workflows")
