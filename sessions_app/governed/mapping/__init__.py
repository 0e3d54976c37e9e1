"""What an agent's call amounts to in our terms, so that one policy judges every agent."""
