"""Calling the tools of other MCP servers."""
