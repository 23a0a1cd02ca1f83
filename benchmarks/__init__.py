"""Measurements, never tests. Run them with `make bench`."""
