"""The engine for a fleet of servers."""
