"""The inbox and the grants, and the shell that every page of the console shares."""
