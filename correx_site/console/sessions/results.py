"""What a completed session came to: the outputs of its last stages."""

from dataclasses import dataclass

from correx_site.console.sessions import event_window
from correx_site.console.timeline import blocks
from correx_site.console.timeline.blocks import Block
from events_app.common.values import JsonObject
from events_app.payloads.stages import StageCompleted
from events_app.selectors import Stream

MOST_STAGES = 6


@dataclass(frozen=True)
class Output:
    stage: str
    sequence: int
    body: tuple[Block, ...]
    is_cut: bool


def outputs(stream: Stream) -> list[Output]:
    """The last first, each stage at its latest visit. One that gave nothing is left out."""
    found: dict[str, Output] = {}
    for sequence, done in reversed(event_window.latest(stream, StageCompleted, MOST_STAGES)):
        whole = _blocks(done.output)
        body = blocks.abridged(whole)
        found.setdefault(done.stage, Output(done.stage, sequence, body, body != whole))
    return [output for output in found.values() if output.body]


def _blocks(output: JsonObject) -> tuple[Block, ...]:
    """An agent's answer reads as prose, or as the values that were parsed from it."""
    text, data = output.get("text"), output.get("data")
    if isinstance(text, str) and output.keys() == {"text"}:
        return (Block("prose", text),) if text.strip() else ()
    if isinstance(data, dict) and output.keys() == {"text", "data"} and str(text).lstrip()[:1] in ("{", "`"):
        return tuple(blocks.of_data(data))
    return tuple(blocks.of_data(output))
