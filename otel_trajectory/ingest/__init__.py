"""The way into a store, and the background work that follows it."""
