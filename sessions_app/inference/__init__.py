"""Calling models, in each provider's dialect."""
