"""Runs the demo's scenarios in worker processes, because one of them has to be killed.

A worker is this module run as a program, with the arguments `RUN_ID... [--hang RUN_ID]`.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping

from otel_trajectory.errors import TrajectoryError

_HANG = "--hang"
_PAID = "paid"

_BEFORE_CRASH = ("refund", "guessed", "delegated", "fallback", "approval", "looping", "failed", "cancelled")
_WORKER = (sys.executable, "-P", "-m", "otel_trajectory.demo.processes")


def record_demo(environment: Mapping[str, str]) -> dict[str, str]:
    """Record every run to the store that `environment` names, and return their ids by scenario."""
    suffix = os.urandom(3).hex()
    ids = {name: f"{name}-{suffix}" for name in (*_BEFORE_CRASH, "crashed")}
    first = [*_WORKER, *(ids[name] for name in _BEFORE_CRASH), _HANG, ids["crashed"]]
    with subprocess.Popen(first, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout is not None
        paid = _PAID.encode() in map(bytes.strip, worker.stdout)
        worker.kill()
    if not paid or subprocess.run([*_WORKER, ids["crashed"]], env=environment, check=False).returncode:
        raise TrajectoryError("The demo's agent stopped early, with the error above.")
    return ids


def _run_worker(arguments: list[str]) -> None:
    """Run the scenario that starts each id. A run named after `--hang` stops in the middle of a refund."""
    # Imported here so that the command's own process neither loads the SDK nor registers the demo's tools.
    from otel_trajectory.demo import scenarios, shop
    from otel_trajectory.recording.install import flush, install

    def wait_to_be_killed() -> None:
        flush()  # the run waited a second at most for the store, which a busy machine can exceed
        print(_PAID, flush=True)
        sys.stdin.read()  # which ends if the parent dies first, so that this process is never left behind
        sys.exit(1)

    install()
    for argument in arguments:
        if argument == _HANG:
            shop.after_payment.append(wait_to_be_killed)
        else:
            getattr(scenarios, argument.partition("-")[0])(argument)
    flush()


if __name__ == "__main__":
    _run_worker(sys.argv[1:])
