"""Exporting, attesting and verifying the log, and making its projections again."""
