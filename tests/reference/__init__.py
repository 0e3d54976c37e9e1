"""Writes docs/reference/generated from the code. `make docs` runs it, and a test holds the pages to it."""
