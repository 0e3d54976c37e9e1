"""What is passed on as it happens and never stored: model text, and wake-ups after a commit."""
