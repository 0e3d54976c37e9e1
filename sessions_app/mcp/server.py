"""The tools and schemas as an MCP server. Importing this loads the SDK, so only a transport does."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from events_app.common.actors import Principal
from events_app.common.values import JsonObject
from events_app.common.web.access_log import audited
from events_app.store import sql
from sessions_app.guided import bootstrap, schemas
from sessions_app.guided.dispatch import Result, handle
from sessions_app.guided.tools import TOOLS, Lookup, SessionTool

Context = ServerRequestContext[Any, Any]

THREADS = 8

_JSON = "application/json"
_threads = ThreadPoolExecutor(THREADS, thread_name_prefix="mcp")


def build(caller_of: Callable[[Context], Principal]) -> Server[Any]:
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        with audited("mcp", "tools/list", caller_of(context).actor):
            return types.ListToolsResult(tools=_listed_tools())

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        work = _threads.submit(_handle, caller_of(context), params.name, params.arguments or {})
        result = await asyncio.wrap_future(work)
        content = types.TextContent(type="text", text=result.text)
        return types.CallToolResult(content=[content], is_error=result.is_error, _meta=result.meta)

    async def list_resources(context: Context, _: object) -> types.ListResourcesResult:
        with audited("mcp", "resources/list", caller_of(context).actor):
            about = "JSON Schema for writing or reading guided workflows."
            listed = [
                types.Resource(uri=uri, name=name, description=about, mime_type=_JSON)
                for uri, name in schemas.NAMES.items()
            ]
            return types.ListResourcesResult(resources=listed)

    async def list_templates(context: Context, _: object) -> types.ListResourceTemplatesResult:
        with audited("mcp", "resources/templates/list", caller_of(context).actor):
            return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(
        context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        with audited("mcp", "resources/read", caller_of(context).actor) as call:
            if params.uri in schemas.NAMES:
                content = types.TextResourceContents(
                    uri=params.uri, mime_type=_JSON, text=schemas.read(params.uri)
                )
                return types.ReadResourceResult(contents=[content])
            call.outcome = "not_found"
        raise MCPError(types.INVALID_PARAMS, f"Resource not found. There are: {', '.join(schemas.NAMES)}.")

    return Server(
        bootstrap.SERVER,
        version=bootstrap.version(),
        instructions="Correx guides you through a workflow step by step. Call discover first.",
        get_tool_input_schema=lambda name: _input_schema(name) if name in TOOLS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )


def _handle(principal: Principal, name: str, arguments: JsonObject) -> Result:
    try:
        return handle(principal, name, arguments)
    finally:
        sql.release_connection()


@cache
def _listed_tools() -> list[types.Tool]:
    return [
        types.Tool(
            name=name,
            description=tool.description,
            input_schema=_input_schema(name),
            annotations=types.ToolAnnotations(
                read_only_hint=isinstance(tool, Lookup)
                or (isinstance(tool, SessionTool) and tool.only_reads),
                destructive_hint=False,
                open_world_hint=False,
            ),
        )
        for name, tool in TOOLS.items()
    ]


@cache
def _input_schema(name: str) -> JsonObject:
    schema = TOOLS[name].shape.model_json_schema()
    return _plain(schema, schema.pop("$defs", {}))


def _plain(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Rewrite a schema without `$ref` and nullable unions, which some clients' models do not take."""
    schema = schema | next(iter(schema.get("anyOf", ())), {})
    schema |= definitions.get(schema.get("$ref", "").rpartition("/")[2], {})
    plain = {
        key: value
        for key, value in schema.items()
        if key not in ("anyOf", "$ref", "title") and value is not None
    }
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {key: _plain(value, definitions) for key, value in plain["properties"].items()}
    return plain
