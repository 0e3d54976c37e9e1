"""Whether a person's message steers the agent or asks about the session."""

import re

from events_app.payloads.chat import MessageReceived, Route
from workflows_app.diagram import graph
from workflows_app.hosted.definition import Workflow

_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
_POLITE_REQUEST = re.compile(
    r"(please\b|(can|could|would|will) you\b(?! (please )?(tell|explain|say|describe|summari[sz]e|show)\b))",
    re.IGNORECASE,
)


def received(
    text: str, sender: str, chosen: Route | None, workflow: Workflow, stage: str | None
) -> MessageReceived:
    """The event for a message to a session at `stage`. It says so if nothing will ever read the message."""
    taken, reason = route(text, chosen)
    has_reader = taken == "question" or graph.of(workflow).leads_to_an_agent(stage or workflow.start)
    reason += "" if has_reader else ", but this session has no agent stage left to read it"
    return MessageReceived(
        text=text, sender=sender, route=taken, routed_because=reason, has_reader=has_reader
    )


def route(text: str, chosen: Route | None) -> tuple[Route, str]:
    """The route, and the reason for it."""
    if chosen:
        return chosen, "the sender chose it"
    text = text.strip()
    if not text.endswith(_QUESTION_MARKS):
        return "steer", "it is not a question"
    if _POLITE_REQUEST.match(text):
        return "steer", "it asks for something to be done"
    return "question", "it ends with a question mark"
