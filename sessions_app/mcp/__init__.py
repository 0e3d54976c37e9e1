"""The transports of Correx's own MCP server."""
