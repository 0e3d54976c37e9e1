"""What people wrote to a session, and whether an agent has read it or still can."""

from dataclasses import dataclass, replace

from correx_site.console.timeline import TimelineEntry
from events_app import selectors as log
from events_app.envelope import Event
from events_app.payloads.chat import MessageReceived, MessagesDelivered
from events_app.selectors import Stream
from sessions_app.models import ACTIVE, Session
from workflows_app.diagram.graph import Graph

# Of the two types together. An earlier message has no word on whether it was read.
MOST_READ = 400

_FATES = {
    "read": "read by the agent",
    "now": "not read yet: the agent reads it at its next turn",
    "later": "not read yet: an agent reads it only if the session reaches one",
    "none": "no agent will read it, as no agent stage follows",
    "unread": "no agent read it",
}


@dataclass(frozen=True)
class Message:
    event: Event
    said: MessageReceived
    # The id of the event that gave it to an agent.
    read_at: int | None = None

    def was_unread_at(self, event_id: int) -> bool:
        return self.said.route == "steer" and (self.read_at is None or self.read_at > event_id)


def sent_to(stream: Stream) -> list[Message]:
    """The latest messages, oldest first."""
    rows = stream.filter(type__in=[MessageReceived.type_name, MessagesDelivered.type_name])
    found: list[Message] = []
    waiting: list[int] = []
    for event in log.last(rows, MOST_READ):
        match event.payload:
            case MessageReceived(route=route) as said:
                waiting += [len(found)] * (route == "steer")
                found.append(Message(event, said))
            case MessagesDelivered(count=count):
                for place in waiting[:count]:
                    found[place] = replace(found[place], read_at=event.id)
                del waiting[:count]
    return found


def next_reader(row: Session, shape: Graph | None) -> str:
    """`now` in an agent's stage, `later` if the routes can lead to one, and otherwise `none`."""
    if row.status not in ACTIVE or shape is None:
        return "none"
    stage = row.stage or shape.start
    if any(node.id == stage and node.kind == "agent" for node in shape.nodes):
        return "now"
    return "later" if shape.leads_to_an_agent(stage) else "none"


def fates(messages: list[Message], row: Session, reader: str) -> dict[int, str]:
    """For each steering message, by its sequence: `read`, `unread` once the session ended, or its reader."""
    otherwise = reader if row.status in ACTIVE else "unread"
    steering = (message for message in messages if message.said.route == "steer")
    return {message.event.sequence: "read" if message.read_at else otherwise for message in steering}


def told(entry: TimelineEntry, fate: str | None) -> TimelineEntry:
    """A steering message's entry, with what became of it."""
    if fate is None or not isinstance(said := entry.event.payload, MessageReceived):
        return entry
    verb, tone = ("told the agent", "accent") if fate == "read" else ("wrote", "warn")
    return replace(
        entry, card=replace(entry.card, title=f"{said.sender} {verb}", tone=tone, notes=[_FATES[fate]])
    )
