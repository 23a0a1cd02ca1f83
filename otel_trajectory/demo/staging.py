"""Put on the demo in processes of its own, as one of them has to be killed."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping

from otel_trajectory.errors import TrajectoryError

HANG = "--hang"
PAID = "paid"

_BEFORE_THE_CRASH = (
    "refund",
    "guessed",
    "delegated",
    "fallback",
    "approval",
    "looping",
    "failed",
    "cancelled",
)
_WORKER = (sys.executable, "-P", "-m", "otel_trajectory.demo.worker")


def stage(environment: Mapping[str, str]) -> dict[str, str]:
    """Record every run to the store that `environment` names, and return their ids by scenario."""
    suffix = os.urandom(3).hex()
    ids = {name: f"{name}-{suffix}" for name in (*_BEFORE_THE_CRASH, "crashed")}
    first = [*_WORKER, *(ids[name] for name in _BEFORE_THE_CRASH), HANG, ids["crashed"]]
    with subprocess.Popen(first, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout is not None
        paid = PAID.encode() in map(bytes.strip, worker.stdout)
        worker.kill()
    if not paid or subprocess.run([*_WORKER, ids["crashed"]], env=environment, check=False).returncode:
        raise TrajectoryError("The demo's agent stopped early, with the error above.")
    return ids
