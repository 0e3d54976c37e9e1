"""Running a command apart from the host."""
