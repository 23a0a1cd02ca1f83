"""Judges: a model reads a run, answers a question about it, and must quote the step that it blames."""
