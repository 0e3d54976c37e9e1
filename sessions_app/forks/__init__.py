"""Forks: new sessions that reuse what an ended one produced, and run on from there."""
