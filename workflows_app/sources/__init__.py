"""Reading the files that people write: workflows, the policy and the config."""
