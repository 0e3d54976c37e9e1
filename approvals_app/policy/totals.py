"""What `over` and `after` measure, and how a call stands against them. Nothing here reads the log."""

import re
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

from approvals_app.policy import conditions
from approvals_app.policy.conditions import Starter
from approvals_app.policy.declared_call import parts_in
from approvals_app.policy.matching import concerns, matched_parts
from approvals_app.policy.rules import Measure, Rule
from events_app.common.durations import format_duration
from events_app.common.values import JsonObject
from events_app.payloads.calls import ProposedCall, Total

_WHOSE = {"installation": "", "session": " in this session", "starter": " for this starter"}
_SEARCHING_TOOLS = ("search", "repo_map")
_SEARCHING_PROGRAMS = ("rg", "ag", "ack", "rgrep")


class Scene:
    """What is known of a call besides itself. This one knows nothing, and that counts against the call."""

    def starter(self) -> Starter | None:
        return None

    def so_far(self, measure: Measure) -> Fraction | None:
        return None


@dataclass(frozen=True)
class FirstCall(Scene):
    """The scene of a call before which nothing has run."""

    started_by: Starter

    def starter(self) -> Starter:
        return self.started_by

    def so_far(self, measure: Measure) -> Fraction:
        return Fraction(0)


UNKNOWN = Scene()


class Tally:
    """One measure's running totals. Calls are added in order, and each leaves the window once."""

    def __init__(self, measure: Measure) -> None:
        self._within = measure.within
        self._totals: dict[str, Fraction] = {}
        self._window: deque[tuple[datetime, str, Fraction]] = deque()

    def add(self, owner: str, amount: Fraction, at: datetime) -> None:
        if amount:
            self._totals[owner] = self.total(owner, at) + amount
            if self._within:
                self._window.append((at, owner, amount))

    def total(self, owner: str, now: datetime) -> Fraction:
        while self._within and self._window and self._window[0][0] <= now - self._within:
            _, earlier, amount = self._window.popleft()
            if (left := self._totals.pop(earlier, Fraction(0)) - amount) > 0:
                self._totals[earlier] = left
        return self._totals.get(owner, Fraction(0))


def counted(measure: Measure, call: ProposedCall, workflow_id: str, starter: Starter) -> Fraction:
    """What a call that has started adds to a measure."""
    rule, scope = measure.calls, conditions.scope_of(call, workflow_id, starter)
    is_match = concerns(rule, call, workflow_id) and matched_parts(rule, call, parts_in(call) or (None,))
    if not (is_match or (measure.key == "after" and _may_have_read(rule, call, workflow_id))):
        return Fraction(0)
    if rule.when and conditions.holds(rule.when, scope) is False:
        return Fraction(0)
    return conditions.amount_of(measure.sum, scope).value


def standing(number: int, measure: Measure, scope: JsonObject, scene: Scene) -> tuple[Total, str]:
    """How a call stands against one measure of rule `number`, and the same in a sentence."""
    so_far = scene.so_far(measure)
    adds, doubt = conditions.amount_of(measure.sum, scope) if measure.key == "over" else (Fraction(0), "")
    total = Total(
        rule=number,
        key=measure.key,
        so_far=conditions.as_decimal(so_far or Fraction(0)),
        adds=None if doubt else conditions.as_decimal(adds),
        is_met=so_far is None or bool(doubt) or so_far + adds > measure.limit,
    )
    if so_far is None:
        return total, "What has already run is not known here."
    if measure.key == "after":
        kind = "; ".join(filter(None, (measure.calls.listing, measure.calls.when)))
        return total, f"This session has {'already' if so_far else 'not'} run a call with {kind}."
    window = f" in the last {format_duration(measure.within)}" if measure.within else ""
    what = f"The total of {measure.sum}" if measure.sum else "The number of such calls"
    limit = conditions.as_decimal(measure.limit)
    reached = conditions.as_decimal(so_far + adds)
    then = doubt or f"This call would make it {reached}, and the limit is {limit}."
    return total, f"{what}{_WHOSE[measure.per]}{window} is {total.so_far} so far. {then}"


def _may_have_read(rule: Rule, call: ProposedCall, workflow_id: str) -> bool:
    """A search reads files that it does not name: all of those under the folder that it starts in."""
    if rule.prefix or not concerns(rule, call, workflow_id):
        return False
    folders = list(call.intent.reads or ["."]) if call.tool in _SEARCHING_TOOLS else []
    for part in parts_in(call) or ():
        is_recursive = any(re.match(r"-[a-zA-Z]*[rR]|--recursive", word) for word in part.arguments)
        if part.program in _SEARCHING_PROGRAMS or (part.program.endswith("grep") and is_recursive):
            folders.append(".")
    return any(_may_lie_under(pattern, folder) for pattern in rule.path for folder in folders)


def _may_lie_under(pattern: str, folder: str) -> bool:
    if folder == "." or "/" not in pattern.rstrip("/"):
        return True
    fixed, inside = re.split(r"[*?\[]", pattern.lstrip("/").casefold())[0], f"{folder.casefold()}/"
    return fixed.startswith(inside) or (inside.startswith(fixed) and bool(set(pattern) & set("*?[")))
