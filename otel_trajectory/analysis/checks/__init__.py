"""The built-in checks. Each is a function from an `Inspection` to a `Finding`."""
