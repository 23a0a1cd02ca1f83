"""The tables of a store, in SQLite or ClickHouse. Nothing here folds, checks or redacts."""
