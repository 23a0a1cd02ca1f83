"""Running an agent against a recording."""
