"""The in-process API, and the processors that feed the pipeline."""
