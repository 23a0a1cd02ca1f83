"""The second half of the fold: one agent's calls become its goal and its steps."""
