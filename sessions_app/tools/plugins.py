"""Tools from other packages: typed functions in the entry point group `correx.tools`."""

import asyncio
import inspect
import json
import logging
import re
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextvars import copy_context
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar, get_type_hints

from django.db import connections
from pydantic import create_model
from pydantic_core import to_jsonable_python

from events_app.common.durations import parse_duration
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from sessions_app import pauses
from sessions_app.background import CHECK_SECONDS
from sessions_app.tools.base import ToolContext, ToolError, ToolResult, ToolTimedOut, ToolUnavailable
from sessions_app.tools.config import TOOLS
from sessions_app.tools.output import capped, capped_object
from sessions_app.tools.typed import Arguments, TypedTool

__all__ = ["ToolContext", "ToolError", "tool"]

logger = logging.getLogger(__name__)

GROUP = "correx.tools"

Function = TypeVar("Function", bound=Callable[..., Any])

_NAME = re.compile(r"(?!.*__)[A-Za-z][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class _Declared:
    tier: Tier = Tier.T4
    idempotent: bool = False
    capabilities: tuple[Capability, ...] = ()
    timeout: timedelta | None = None


def tool(
    *,
    tier: str = "T4",
    idempotent: bool = False,
    capabilities: Iterable[str] = (),
    timeout: str | None = None,
) -> Callable[[Function], Function]:
    """Say what a function does. One that does not say is T4, and is never repeated without a person."""
    limit = None if timeout is None else parse_duration(timeout)
    declared = _Declared(Tier(tier), idempotent, tuple(map(Capability, capabilities)), limit)

    def declare(function: Function) -> Function:
        vars(function)["correx_tool"] = declared
        return function

    return declare


class FunctionTool(TypedTool[Arguments]):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        declared = getattr(function, "correx_tool", _Declared())
        self.name, self.description = name, inspect.getdoc(function) or name
        self.tier, self.idempotent, self.capabilities = (
            declared.tier,
            declared.idempotent,
            declared.capabilities,
        )
        self._function, self._context_names, self._timeout = function, list[str](), declared.timeout
        hints, fields = get_type_hints(function, include_extras=True), dict[str, Any]()
        for key, parameter in inspect.signature(function).parameters.items():
            if key not in hints or parameter.kind not in (
                parameter.POSITIONAL_OR_KEYWORD,
                parameter.KEYWORD_ONLY,
            ):
                raise TypeError(f"its parameter {key!r} needs a type, and must be one that can be named")
            if hints[key] is ToolContext:
                self._context_names.append(key)
            else:
                fields[key] = (hints[key], ... if parameter.default is parameter.empty else parameter.default)
        self.shape = create_model(name, __base__=Arguments, **fields)
        # A function learns where the workspace is only from its context.
        self.uses_workspace = bool(self._context_names)

    def describe(self, given: Arguments, context: ToolContext) -> JsonObject:
        shown = json.dumps(given.model_dump(mode="json"), indent=2, ensure_ascii=False, sort_keys=True)
        return {"summary": f"Call {self.name}", "preview": shown}

    def perform(self, given: Arguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        return pauses.finish(self._calling(given, context))

    async def running(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        return await self._calling(self._parse(call.arguments), context)

    async def _calling(self, given: Arguments, context: ToolContext) -> ToolResult:
        seconds, is_overdue = (self._timeout or TOOLS.current().timeout).total_seconds(), threading.Event()
        try:
            # A context of its own, so that the variables which one call sets never reach the next.
            call = partial(copy_context().run, self._call, given, context, is_overdue)
            return await pauses.blocking_within(seconds, call)
        except pauses.Overdue:
            is_overdue.set()
            raise ToolTimedOut(
                f"{self.name} passed its time limit of {seconds:g} s. "
                "It may have taken effect, or still do so; check before repeating it."
            ) from None

    def _call(self, given: Arguments, context: ToolContext, is_overdue: threading.Event) -> ToolResult:
        arguments = dict(given)
        for name in self._context_names:
            arguments[name] = replace(
                context, is_cancelled=lambda: is_overdue.is_set() or context.is_cancelled()
            )
        try:
            value = self._function(**arguments)
            if inspect.iscoroutine(value):
                value = asyncio.run(_until(is_overdue, value))
        except ToolError as error:
            raise ToolError(capped(error.message)) from error
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if not is_overdue.is_set():
                logger.exception("The tool %s raised.", self.name)
            raise ToolError(capped(f"{self.name} raised {type(error).__name__}: {error}")) from error
        finally:
            # This thread goes on to step sessions, and Django refuses one on which a loop seems to run.
            # Playwright's synchronous API leaves one so until it is stopped.
            asyncio._set_running_loop(None)
            connections.close_all()
        data = to_jsonable_python(value, fallback=str, bytes_mode="base64")
        output = data if isinstance(data, dict) else {"result": data}
        return ToolResult(output if context.wants_whole else capped_object(output))


async def _until(is_overdue: threading.Event, work: Coroutine[Any, Any, Any]) -> Any:
    task = asyncio.create_task(work)
    while not (task.done() or is_overdue.is_set()):
        await asyncio.wait([task], timeout=CHECK_SECONDS)
    task.cancel()
    return await task


def installed() -> dict[str, EntryPoint]:
    return _installed(tuple(sys.path))


@cache
def _installed(search_path: tuple[str, ...]) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


@cache
def load(entry: EntryPoint) -> FunctionTool:
    """A package that is broken disables only its own tools."""
    try:
        if not _NAME.fullmatch(entry.name):
            raise ValueError("a name is up to 64 letters, digits, - and _, with no double underscore")
        loaded = FunctionTool(entry.name, entry.load())
        json.dumps(loaded.parameters)
    except (Exception, SystemExit) as error:
        raise ToolUnavailable(f"The tool {entry.name} ({entry.value}) cannot be loaded: {error}") from error
    return loaded
