"""What an outside agent did in a guided session, or asked for in a governed one."""

from correx_site.console.timeline import blocks
from correx_site.console.timeline.card import Card
from events_app.envelope import Event
from events_app.payloads import guided
from events_app.payloads.governed import CallDeviated, CallReceived


def of_guided(event: Event) -> Card | None:
    match event.payload:
        case guided.GuidedOpened(agent_id=agent, workflow_title=title, workflow_version=version):
            return Card(f"{agent} took up {title}", "outside", "accent", notes=[f"version {version}"])
        case guided.GuidedResumed(agent_id=agent):
            return Card(f"{agent} took it up again", "retry", "accent")
        case guided.ActivityEntered(steps=steps, outcomes=outcomes, variables=variables):
            said = {step.step_id: step.output for step in steps}
            said |= {outcome.activity_id: outcome.outcome for outcome in outcomes}
            body = blocks.of_data(said) + blocks.of_data(variables)
            return Card("The agent reported", "model", "accent", body=body, minor=not body)
        case guided.ChildAttached(child_id=child, workflow_id=workflow_id):
            return Card(
                "Handed work to", "workflows", subject=workflow_id, link=(f"/ui/sessions/{child}", "Open it")
            )
        case guided.ChildReturned(child_id=child):
            return Card("Child completed", "workflows", "good", link=(f"/ui/sessions/{child}", "Open it"))
        case guided.CheckpointDismissed(checkpoint_id=name):
            return Card("The agent dismissed", "cross", subject=name, notes=["its condition does not hold"])
        case guided.CallTraced(tool=tool, error=error) if error:
            return Card(f"{tool} was refused", "alert", "warn", body=blocks.of_text(error))
    return None


def of_governed(event: Event) -> Card | None:
    match event.payload:
        case CallReceived(tool=tool, arguments=arguments, reason=reason):
            body = [*blocks.of_text(reason), *blocks.of_data(arguments)]
            return Card(f"The agent asked to use {tool}", "outside", body=body, folded=True, minor=True)
        case CallDeviated(tool=tool, arguments=arguments, was_allowed=was_allowed):
            how = "with other arguments than were allowed" if was_allowed else "although it was not allowed"
            return Card(f"The agent ran {tool} {how}", "alert", "bad", body=blocks.of_data(arguments))
    return None
