"""Looking after an installation: first start, health, metrics and backups."""
