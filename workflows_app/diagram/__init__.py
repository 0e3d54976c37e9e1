"""Drawing a workflow's stages and routes."""
