"""The inbox, a request's page and the grants."""
