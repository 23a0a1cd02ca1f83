"""Sending trajectories and spans elsewhere."""
