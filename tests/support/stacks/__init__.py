"""One shop agent on each stack that a replay supports, recorded by that stack's own instrumentation.

Each module has `support(task)`, and streams if STREAM is set. None wraps a tool, except the plain loops.
"""
