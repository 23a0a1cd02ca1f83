"""The `otel-trajectory` command."""
