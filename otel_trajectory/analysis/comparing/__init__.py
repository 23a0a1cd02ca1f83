"""Compares two groups of runs. `analysis.diff` compares two single runs."""
