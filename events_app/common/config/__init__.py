"""Reading the TOML files that people write, and naming their faults."""
