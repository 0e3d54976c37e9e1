"""What a session can call, and how a call is run."""
