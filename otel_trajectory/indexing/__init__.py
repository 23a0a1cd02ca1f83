"""The only writer of derived data: which run each record is in, and each run's summary."""
