"""What every package needs. It is not part of the log, and is here because this package is the lowest."""
