"""What runs on the agent's machine. It needs only the standard library, and installs by itself."""
