"""Answering model calls from a recording."""
