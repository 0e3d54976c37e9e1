"""Warnings about what an agent reports. The call takes effect all the same."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from posixpath import normpath

from events_app.payloads.guided import ArtifactReport
from sessions_app.guided.arguments import NextActivity
from sessions_app.guided.calls import GuidedCall
from workflows_app.guided.checks import mistyped_variables
from workflows_app.guided.definition import TERMINAL, Definition, Exit, Placed
from workflows_app.guided.file_schemas import walk


def warnings_on_move(call: GuidedCall, move: NextActivity) -> Iterator[str]:
    initial = call.definition.manifest.initial_activity
    if not call.state.activity and initial not in (None, move.activity_id):
        yield f"The first activity should be the initialActivity, {initial!r}, not {move.activity_id!r}."
    if left := call.current:
        yield from _on_route(left, move)
        yield from _on_steps(call, left, move)
    yield from _on_outcomes(call.definition, move)
    yield from mistyped_variables(call.definition, move.variables_changed or {})


def warnings_on_artifacts(
    folder: str, files: Iterable[str], new: Iterable[ArtifactReport], every: Iterable[ArtifactReport]
) -> Iterator[str]:
    for artifact in new:
        if artifact.path and not PurePosixPath(normpath(PurePosixPath(folder, artifact.path))).is_relative_to(
            folder
        ):
            yield f"The artifact {artifact.id!r} is outside the planning folder: {artifact.path}"
    names = {PurePosixPath(text).name for artifact in every for text in (artifact.name, artifact.path or "")}
    # Agents put the activity's number in front of an artifact's name.
    if strays := sorted(file for file in files if not {file, re.sub(r"^\d+-", "", file)} & names):
        yield f"The planning folder has files that match no declared artifact: {_some(strays)}."


def _on_route(left: Placed, move: NextActivity) -> Iterator[str]:
    source, target, claim = left.activity.id, move.activity_id, move.transition_condition
    ways = [way for way in left.exits if way.to == target]
    if not ways and left.exits and target not in (source, TERMINAL):
        targets = _some(list(dict.fromkeys(way.to for way in left.exits)))
        yield f"{source!r} has no transition to {target!r}. It leads to: {targets}."
    if ways and claim is not None and not any(_suits(claim, way) for way in ways):
        yield (
            f"The transition_condition {claim[:200]!r} is not that of the way from {source!r} to {target!r}, "
            f"which is {ways[0].condition or 'default'!r}."
        )


def _on_steps(call: GuidedCall, left: Placed, move: NextActivity) -> Iterator[str]:
    activity = left.activity
    if move.step_manifest is None:
        yield f"{activity.id!r} was left without a step_manifest."
        return
    reported = list(dict.fromkeys(step.step_id for step in move.step_manifest))
    top, known = [step.id for step in activity.steps], {step.id for step in walk(activity.steps)}
    required = [step.id for step in activity.steps if not step.is_gated and step.required is None]
    if lacking := [name for name in required if name not in reported]:
        yield f"The step_manifest is missing steps of {activity.id!r}: {_some(lacking)}."
    if unknown := [name for name in reported if name not in known]:
        yield f"The step_manifest names unknown steps: {_some(unknown)}."
    if [name for name in reported if name in top] != [name for name in top if name in reported]:
        yield f"The step_manifest is out of order. The order is: {_some(top)}."
    if blank := [step.step_id for step in move.step_manifest if not step.output.strip()]:
        yield f"The step_manifest has an empty output for: {_some(blank)}."
    fetched = {step for step, agent in call.state.visit.fetched if move.agent_id in (None, agent)}
    unread = [step.id for step in left.technique_steps if step.id in reported and step.id not in fetched]
    if unread:
        yield f"These steps are reported as done, but their technique was not fetched: {_some(unread)}."


def _on_outcomes(definition: Definition, move: NextActivity) -> Iterator[str]:
    if move.activity_manifest == []:
        yield "The activity_manifest is empty."
    for report in move.activity_manifest or ():
        name, claim = report.activity_id, report.transition_condition
        placed = definition.activities.get(name)
        if placed is None:
            yield f"The activity_manifest names an unknown activity, {name!r}."
        elif claim and claim != "default" and not any(_suits(claim, way) for way in placed.exits):
            yield f"The activity_manifest claims a condition that {name!r} does not have: {claim[:200]!r}."
        if not report.outcome.strip():
            yield f"The activity_manifest has an empty outcome for {name!r}."


def _suits(claim: str, way: Exit) -> bool:
    if claim.strip() in ("", "default"):
        return way.is_default or not way.condition
    return claim.strip() == way.condition


def _some(names: list[str], limit: int = 30) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
