"""The threads that take ended spans to the store."""
