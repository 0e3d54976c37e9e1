"""Sessions in which an outside agent asks before each of its own tool calls."""
