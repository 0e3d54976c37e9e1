"""The built-in tools, and the capabilities that a tool declares."""

import inspect
import re
from collections.abc import Iterator

from events_app.payloads.calls import Capability, Tier
from sessions_app.tools.registry import BUILT_IN
from tests.reference.markdown import code, described, link, page, sentence, table
from tests.reference.schemas import Words


def tools() -> str:
    overview = [
        (
            link(code(name)),
            tool.tier,
            ", ".join(map(code, tool.capabilities)),
            "yes" if tool.idempotent else "no",
        )
        for name, tool in BUILT_IN.items()
    ]
    return page(
        "Built-in tools",
        "`sessions_app/tools/builtin`",
        f"A tool's tier says how far a call can reach. {sentence(Tier.__doc__)} "
        "A call that a crash interrupted is repeated without asking only if its tool is idempotent.",
        table(("Tool", "Tier", "Capabilities", "Idempotent"), overview),
        "## Capabilities",
        "Each call is recorded with its capabilities, which say what kinds of effect it can have.",
        table(("Capability", "Meaning"), _capabilities()),
        "## Arguments",
        "The quoted text is what a model is told of the tool.",
        *(block for tool in BUILT_IN.values() for block in _section(tool)),
    )


def _capabilities() -> Iterator[tuple[str, str]]:
    comments = {name: text for text, name in re.findall(r"# (.*)\n +(\w+) =", inspect.getsource(Capability))}
    for capability in Capability:
        yield code(capability.value), described(comments.get(capability.name), capability.name)


def _section(tool) -> Iterator[str]:
    schema = tool.parameters
    words = Words(schema, code, mapping="object")
    yield f"### {code(tool.name)}"
    yield f"> {described(tool.description, tool.name)}"
    if remark := type(tool).__doc__:
        yield sentence(remark)
    yield words.keys(schema, "Argument", tool.name)
    for name, record in schema.get("$defs", {}).items():
        yield words.keys(record, f"Field of {code(name)}", name)
