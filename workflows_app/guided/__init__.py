"""Guided workflows: folders of YAML and markdown that an outside agent walks over MCP."""
