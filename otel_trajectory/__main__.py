"""`python -m otel_trajectory` is the `otel-trajectory` command."""

from otel_trajectory.cli.main import main

if __name__ == "__main__":
    main(prog_name="otel-trajectory")
