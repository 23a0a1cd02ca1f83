"""The engine for a folder."""
