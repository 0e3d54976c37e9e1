"""Hosted sessions: Correx calls the model and runs the tools."""
