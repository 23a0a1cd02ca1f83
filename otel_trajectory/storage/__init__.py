"""Where records and run summaries are kept."""
