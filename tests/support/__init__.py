"""What several test folders share.

To make spans, use `spans.Telemetry`, or a ready-made run from `sample_spans`. To make a trajectory without
spans, use `scripted_runs.Script`, or a ready-made one from `sample_trajectories`.
"""
