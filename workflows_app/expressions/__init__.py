"""The languages inside a workflow: CEL, Jinja and JSON Schema, each with limits on its work."""
