"""The MCP gateway, at which Correx itself makes the calls that it allows."""
