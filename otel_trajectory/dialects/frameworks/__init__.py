"""Each framework's exact names and quirks, in a module of its own."""
