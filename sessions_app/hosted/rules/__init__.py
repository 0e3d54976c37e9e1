"""What a session is and what it does next, as pure functions: no clock, database or network."""
