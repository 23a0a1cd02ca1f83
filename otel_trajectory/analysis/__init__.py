"""Pure functions of trajectories: checks, failure classes and diff."""
