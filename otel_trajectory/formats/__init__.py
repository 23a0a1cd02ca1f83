"""Bytes to spans, and trajectories to bytes."""
