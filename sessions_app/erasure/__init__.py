"""Erasing the content of ended sessions and settled outside requests, by request or by age."""
