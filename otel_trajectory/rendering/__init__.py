"""Trajectories as terminal text and HTML."""
