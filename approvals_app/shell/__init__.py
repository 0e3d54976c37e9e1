"""Reading a shell command well enough to judge it, and knowing when that is not possible."""
