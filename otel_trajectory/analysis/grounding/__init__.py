"""Where each specific that the agent stated came from."""
