"""How a session, its stages and its model got on."""

from correx_site.console.timeline import blocks
from correx_site.console.timeline.blocks import Block
from correx_site.console.timeline.card import Card
from correx_site.templatetags.console import dollars, milliseconds, queue, words
from events_app.envelope import Event
from events_app.payloads import chat, forks, inference, sessions, signals, stages
from events_app.payloads.sessions import Failure


def of_session(event: Event) -> Card | None:
    match event.payload:
        case sessions.SessionStarted(starter=starter, inputs=inputs):
            return Card(f"Started by {starter.name}", "play", "accent", body=blocks.of_data(inputs))
        case sessions.SessionQueued(queue=name):
            return Card(f"Queued to {queue(name)}", "clock")
        case forks.SessionForked(source_id=source_id, stage=stage, works_in=works_in):
            again = f"to run again from {stage}" if stage else "to go on after the stages that finished"
            body = blocks.of_text(f"It works in {forks.WORKS_IN[works_in]}.")
            source = (f"/ui/sessions/{source_id}", "Open the source")
            return Card("Forked", "retry", "accent", notes=[again], body=body, link=source)
        case forks.ReuseStopped(stage=stage, reason=reason):
            return Card("Stopped reusing at", "info", "warn", stage, body=blocks.of_text(reason))
        case sessions.SessionCompleted():
            return Card("Session completed", "flag", "good")
        case sessions.SessionFailed(failure=failure):
            return _failed("Session failed", "bad", failure)
        case sessions.FailureTicketOpened(failure=failure):
            return _failed("Went on after a failure", "warn", failure)
        case sessions.SessionCancelled():
            return Card(f"Cancelled by {event.actor.name}", "cross")
        case sessions.SessionResumed():
            return Card(f"Resumed by {event.actor.name}", "retry", "accent")
        case sessions.ChildStarted(child_id=child, index=index):
            return Card(f"Started child {index + 1}", "workflows", link=(f"/ui/sessions/{child}", "Open it"))
        case sessions.ChildFinished(child_id=child, status=status, failure=cause):
            link = (f"/ui/sessions/{child}", "Open it")
            return Card(
                f"Child {status}",
                "workflows",
                status,
                body=blocks.of_text(cause.message if cause else ""),
                link=link,
            )
        case inference.TasksUpdated(tasks=listed):
            done = sum(task.status == "done" for task in listed)
            return Card("Updated the task list", "check", notes=[f"{done} of {len(listed)} done"])
        case chat.MessageReceived(text=text, sender=sender, has_reader=False):
            title = f"{sender} wrote, but this session has no agent stage left to read it"
            return Card(title, "chat", "warn", body=blocks.of_text(text))
        case chat.MessageReceived(text=text, sender=sender, route=route):
            title = f"{sender} asked" if route == "question" else f"{sender} wrote"
            return Card(title, "chat", "accent", body=blocks.of_text(text))
        case signals.SignalReceived(name=name, data=data):
            body = blocks.of_data({} if data is None else {"data": data})
            return Card(f"{event.actor.name} sent the signal", "play", "accent", name, body=body)
        case chat.MessageAnswered(text=text, answered=answered):
            return Card("Answer" if answered else "No answer", "model", "accent", body=[Block("prose", text)])
    return None


def of_stage(event: Event) -> Card | None:
    match event.payload:
        case stages.StageStarted(stage=stage, kind=kind, visit=visit) as started:
            prompts = {"system": started.system, "prompt": started.prompt} if kind == "agent" else {}
            body = [Block("code", text, label) for label, text in prompts.items() if text]
            title, notes = ("Activity", []) if kind == "activity" else ("Stage", [kind])
            notes += [f"visit {visit}"] * (visit > 1) + ["reused from the source"] * bool(started.reused_from)
            notes += [f"for the signal {started.signal}"] * bool(started.signal)
            notes += [f"until {started.until:%Y-%m-%d %H:%M:%S} UTC"] if started.until else []
            return Card(title, "arrow", "stage", stage, notes, body, folded=True)
        case (
            stages.StageCompleted(stage=stage, failure=Failure(), transition=stages.Transition(to=to)) as done
        ):
            notes, body = [f"goes on at {to}"], blocks.of_data(done.output)
            return Card("Failed", "alert", "warn", stage, notes, body, folded=True)
        case stages.StageCompleted(stage=stage, output=output, transition=transition):
            conditions = transition.conditions if transition else ()
            notes = [f"{one.when} is {str(one.result).lower()}" for one in conditions]
            body = blocks.of_data(output)
            return Card("Finished", "check", "plain", stage, notes, body, folded=True, minor=not conditions)
        case stages.StageRetryScheduled(stage=stage):
            return Card("Will try again", "retry", "warn", stage)
        case stages.OutputRefused(reasons=reasons):
            return Card(
                "The agent's answer did not pass", "alert", "warn", body=blocks.of_text("\n".join(reasons))
            )
    return None


def of_model(event: Event) -> Card | None:
    match event.payload:
        case inference.InferenceStarted(provider=provider, model=model, attempt=attempt):
            return Card(f"Asked {model}", "model", notes=[provider, f"attempt {attempt}"], minor=True)
        case inference.InferenceCompleted(usage=usage, purpose=purpose) as reply:
            notes = [f"{usage.input_tokens + usage.output_tokens:,} tokens", milliseconds(reply.latency_ms)]
            reasoning = reply.reasoning.text.strip() if reply.reasoning else ""
            return Card(
                "Summary of the work so far" if purpose == "summary" else "Agent",
                "model",
                "accent",
                notes=[reply.model, *notes, *([dollars(usage.cost)] if usage.cost else [])],
                body=[Block("prose", reply.text)] if reply.text.strip() else [],
                reasoning=reasoning,
                folded=purpose == "summary",
                minor=purpose == "answer" or not (reply.text.strip() or reasoning),
            )
        case inference.InferenceFailed(provider=provider, reason=reason, message=message, retry_at=retry_at):
            notes = [provider, words(reason), *["will be tried again"] * bool(retry_at)]
            return Card("The model call failed", "alert", "warn", notes=notes, body=blocks.of_text(message))
        case inference.ContextCompacted(method=method, tokens_before=tokens):
            return Card("Shortened the agent's context", notes=[method, f"from {tokens:,} tokens"])
    return None


def _failed(title: str, tone: str, failure: Failure) -> Card:
    notes = [words(failure.reason), f"attributed to: {failure.classified().attribution}"]
    return Card(title, "alert", tone, notes=notes, body=blocks.of_text(failure.message))
