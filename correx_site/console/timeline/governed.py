"""What an outside agent asked for, and owned up to."""

from correx_site.console.timeline import blocks
from correx_site.console.timeline.card import Card
from events_app.envelope import Event
from events_app.payloads.governed import CallDeviated, CallReceived


def of_governed(event: Event) -> Card | None:
    match event.payload:
        case CallReceived(tool=tool, arguments=arguments, reason=reason):
            body = [*blocks.of_text(reason), *blocks.of_data(arguments)]
            return Card(f"The agent asked to use {tool}", "outside", body=body, folded=True, minor=True)
        case CallDeviated(tool=tool, arguments=arguments, was_allowed=was_allowed):
            how = "with other arguments than were allowed" if was_allowed else "although it was not allowed"
            return Card(f"The agent ran {tool} {how}", "alert", "bad", body=blocks.of_data(arguments))
    return None
