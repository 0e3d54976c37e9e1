"""The tools that come with Correx."""
