"""Reads the files and query APIs that hold runs."""
