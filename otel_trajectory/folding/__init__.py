"""The pure function from a run's records to its trajectory."""
