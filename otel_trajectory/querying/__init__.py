"""The tables of runs, steps, verdicts and labels as Arrow, and SQL and Parquet over them."""
