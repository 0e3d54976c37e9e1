"""Whether a person's message steers the agent or asks about the session."""

import re

from events_app.payloads.chat import Route

_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
_POLITE_REQUEST = re.compile(
    r"(please\b|(can|could|would|will) you\b(?! (please )?(tell|explain|say|describe|summari[sz]e|show)\b))",
    re.IGNORECASE,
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
