"""What `correx run` prints: a story for people, or JSON lines for programs."""

import json
from dataclasses import dataclass
from typing import Protocol, TextIO
from uuid import UUID

from events_app.common.values import JsonObject
from events_app.common.visible_text import clipped
from events_app.envelope import Event
from events_app.payloads import approvals, chat, forks, inference, sessions, signals, stages, tools
from sessions_app.live.deltas import Delta
from sessions_app.replies import SessionReply
from sessions_app.terminal.screen import Screen

LONGEST_LINE = 200
OUTPUT_LINES = 20

_TASK_MARKS = {"pending": " ", "in_progress": ">", "done": "x"}


class Display(Protocol):
    def show(self, item: Event | Delta) -> None: ...

    def pause(self) -> None:
        """Something else is about to write to the terminal."""

    def finish(self, session: SessionReply) -> None: ...


class JsonDisplay:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def show(self, item: Event | Delta) -> None:
        if isinstance(item, Event):
            self._print(item.as_json())

    def pause(self) -> None:
        """Every line is whole."""

    def finish(self, session: SessionReply) -> None:
        self._print({"type": "result", **session.model_dump(mode="json")})

    def _print(self, data: JsonObject) -> None:
        print(json.dumps(data), file=self._file, flush=True)


@dataclass
class _Attempt:
    event_id: int
    heard: str = ""
    shown: int = 0


class StoryDisplay:
    def __init__(self, file: TextIO, root_id: UUID) -> None:
        self._screen, self._root_id = Screen(file), root_id
        self._prefixes: dict[UUID, str] = {root_id: ""}
        self._attempts: dict[UUID, _Attempt] = {}
        self._usages: list[inference.Usage] = []
        self._last_output: JsonObject = {}

    def show(self, item: Event | Delta) -> None:
        if isinstance(item, Delta):
            self._show_text(item)
        else:
            self._show_model(item)
            self._show_progress(item)

    def pause(self) -> None:
        self._screen.end_quote()

    def finish(self, session: SessionReply) -> None:
        # An agent's text and a command's output have been shown already.
        is_shown = self._last_output.keys() == {"text"} or "exit_code" in self._last_output
        if session.status == "completed" and self._last_output and not is_shown:
            self._screen.line("Output", "bold cyan")
            self._screen.quote(json.dumps(self._last_output, ensure_ascii=False, indent=2))
        spent = f" It used {_spent(self._usages)}." if self._usages else ""
        style = "bold green" if session.status == "completed" else "bold red"
        self._screen.line(f"Session {session.id} {session.status}.{spent}", style)

    def _show_text(self, delta: Delta) -> None:
        attempt = self._attempts.get(delta.session_id)
        # After a gap, the rest is left to the event that holds the whole reply.
        if attempt is None or delta.after < attempt.event_id or delta.offset != len(attempt.heard):
            return
        attempt.heard += delta.text
        # Of children that write at once, only the first is shown live.
        if attempt is next(iter(self._attempts.values())):
            self._screen.go_on_quoting(attempt.heard[attempt.shown :])
            attempt.shown = len(attempt.heard)

    def _show_model(self, event: Event) -> None:
        match event.payload:
            case inference.InferenceStarted(purpose="turn"):
                self._attempts[event.session_id] = _Attempt(event.id)
            case inference.InferenceCompleted() as reply:
                if attempt := self._attempts.pop(event.session_id, None):
                    shown = attempt.heard[: attempt.shown]
                    if not (shown and reply.text.startswith(shown)):
                        self._screen.end_quote()
                    self._screen.go_on_quoting(reply.text.removeprefix(shown))
                self._usages.append(reply.usage)
                took = f"{_spent([reply.usage])}, {reply.latency_ms / 1000:.1f}s"
                self._say(event, f"  {reply.model}: {took} (so far {_spent(self._usages)})", "dim")
            case inference.InferenceFailed() as failed:
                self._attempts.pop(event.session_id, None)
                self._usages += [failed.usage] if failed.usage else []
                again = f" Next try at {failed.retry_at.astimezone():%H:%M:%S}." if failed.retry_at else ""
                self._say(event, f"  {failed.provider} failed: {failed.message}{again}", "yellow")
            case inference.ContextCompacted(method=method):
                self._say(event, f"  The context was compacted ({method}).", "dim")

    def _show_progress(self, event: Event) -> None:
        is_root = event.session_id == self._root_id
        match event.payload:
            case sessions.SessionStarted(workflow_id=workflow_id, workspace=workspace) if is_root:
                self._say(event, f"Session {event.session_id} of {workflow_id}, in {workspace.path}", "bold")
            case sessions.SessionStarted(workflow_id=workflow_id):
                self._prefixes[event.session_id] = f"[{workflow_id} {len(self._prefixes)}] "
                self._say(event, f"Session {event.session_id}", "dim")
            case forks.SessionForked(source_id=source_id, works_in=works_in):
                self._say(event, f"A fork of {source_id}, in {forks.WORKS_IN[works_in]}.", "dim")
            case forks.ReuseStopped(reason=reason):
                self._say(event, f"Reuse stops here. {reason}", "yellow")
            case stages.StageStarted(stage=stage, reused_from=int()):
                self._say(event, f"Stage {stage} (reused)", "dim")
            case stages.StageStarted(stage=stage, kind=kind, visit=visit):
                self._say(event, f"Stage {stage} ({kind}{f', visit {visit}' * (visit > 1)})", "bold cyan")
            case sessions.SessionSuspended(waiting_for="signal" | "timer" as awaited, until=until) if until:
                what = " for a signal" * (awaited == "signal")
                self._say(event, f"  Waiting{what} until {until.astimezone():%Y-%m-%d %H:%M:%S}.", "dim")
            case sessions.SessionSuspended(waiting_for="pause"):
                self._say(event, "  Waiting for an admin to end the pause.", "dim")
            case signals.SignalReceived(name=name):
                self._say(event, f"  {event.actor.name} sent the signal {name}.", "dim")
            case stages.StageCompleted(failure=sessions.Failure() as failure):
                self._say(event, f"  The stage failed: {failure.reason}. {_short(failure.message)}", "yellow")
            case stages.StageCompleted(output=output) if is_root:
                self._last_output = output
            case tools.ToolStarted(tool=tool, arguments=arguments):
                self._say(event, f"  {tool} {_short(json.dumps(arguments, ensure_ascii=False))}")
            case tools.ToolCompleted(tool="shell", result=result):
                self._show_output(event, result)
            case tools.ToolFailed(tool=tool, message=message) | tools.ToolRefused(tool=tool, message=message):
                self._say(event, f"  {tool}: {_short(message)}", "yellow")
            case approvals.ApprovalResolved(status=status, decided_by=people):
                by = f" by {' and '.join(person.name for person in people)}" if people else ""
                self._say(
                    event, f"  {status.capitalize()}{by}.", "green" if status == "approved" else "yellow"
                )
            case stages.OutputRefused(reasons=reasons):
                self._say(event, f"  The answer was refused: {_short('; '.join(reasons))}", "yellow")
            case inference.TasksUpdated() as updated:
                self._screen.quote("\n".join(f"[{_TASK_MARKS[t.status]}] {t.title}" for t in updated.tasks))
            case chat.MessageReceived(sender=sender, text=text):
                self._say(event, f"  {sender} wrote:", "dim")
                self._screen.quote(text)
            case chat.MessageAnswered(text=text):
                self._screen.quote(text)
            case sessions.SessionFailed(failure=failure):
                self._say(event, f"Failed: {failure.reason} ({failure.classified().attribution})", "red")
                self._screen.quote(failure.message)

    def _show_output(self, event: Event, result: JsonObject) -> None:
        lines = [line for name in ("stdout", "stderr") for line in str(result.get(name, "")).splitlines()]
        self._screen.quote("\n".join(map(_short, lines[-OUTPUT_LINES:])), "dim")
        cut = f" The last {OUTPUT_LINES} of {len(lines)} lines are shown." * (len(lines) > OUTPUT_LINES)
        self._say(event, f"  Exit code {result.get('exit_code')}.{cut}", "dim")

    def _say(self, event: Event, text: str, style: str = "") -> None:
        self._screen.line(self._prefixes.get(event.session_id, "") + text, style)


def _short(text: str) -> str:
    return clipped(text, LONGEST_LINE)


def _spent(usages: list[inference.Usage]) -> str:
    about = "about " * any(usage.estimated for usage in usages)
    read, written = sum(usage.input_tokens for usage in usages), sum(usage.output_tokens for usage in usages)
    costs = [usage.cost for usage in usages if usage.cost is not None]
    price = f", {'over ' * (len(costs) < len(usages))}${sum(costs):.4f}" if costs else ""
    return f"{about}{read:,} tokens in, {written:,} out{price}"
