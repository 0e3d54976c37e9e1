"""Hosted workflows: the TOML format, and the checks on it."""
