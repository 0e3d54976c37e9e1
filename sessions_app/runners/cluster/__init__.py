"""The runner for PostgreSQL, on Procrastinate. Import it only there."""
