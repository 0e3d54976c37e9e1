"""The console's overview, sessions and workflows."""
