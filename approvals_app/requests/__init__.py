"""A request for a person's decision, from asking to settling."""
