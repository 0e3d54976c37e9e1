"""Live events and model text over WebSocket."""
