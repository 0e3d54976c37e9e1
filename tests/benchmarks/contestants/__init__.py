"""Each contestant does the same jobs its own way, in a process of its own, syncing to disk after every step.

A contestant is a class made with a folder and a PostgreSQL URL (None for SQLite). `session()` runs one
workflow of `STEPS` steps to its end. Where it can, `approval()` gives the seconds from an approval to the
next step, and `turns(count, ...)` runs an agent.
"""

import hashlib

STEPS = 10


def kilobyte(label):
    """1,024 characters that are the same in no other message."""
    return hashlib.shake_128(label.encode()).hexdigest(512)
