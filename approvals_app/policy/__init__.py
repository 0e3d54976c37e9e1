"""`policy.toml`: its rules, and the verdict that they give on a call."""
