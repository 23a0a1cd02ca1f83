"""Runs the demo's scenarios in worker processes, because one of them has to be killed.

A worker is this module run as a program, with the arguments `RUN_ID... [--hang RUN_ID]`.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from subprocess import PIPE

from otel_trajectory.demo.cases import CRASHED, RELEASE_RUNS, STORIES
from otel_trajectory.errors import TrajectoryError

_HANG = "--hang"
_PAID = "paid"
_STOPPED = "The demo's agent stopped early, with the error above."
_WORKER = (sys.executable, "-P", "-m", "otel_trajectory.demo.processes")


def record_stories() -> None:
    """Record the runs that the manual names, and read nothing back. Compose's demo agent calls it."""
    record_runs(list(new_run_ids(STORIES).values()), os.environ)


def record_runs(run_ids: Sequence[str], environment: Mapping[str, str]) -> None:
    """Record these runs to the store that `environment` names. `crashed` must be the last, if it is one."""
    *others, last = run_ids
    if name_of(last) == CRASHED:
        first = [*_WORKER, *others, _HANG, last]
        with subprocess.Popen(first, env=environment, stdin=PIPE, stdout=PIPE) as worker:
            assert worker.stdout is not None
            paid = _PAID.encode() in map(bytes.strip, worker.stdout)
            worker.kill()
        if not paid:
            raise TrajectoryError(_STOPPED)
        run_ids = [last]
    if subprocess.run([*_WORKER, *run_ids], env=environment, check=False).returncode:
        raise TrajectoryError(_STOPPED)


def new_run_ids(names: Sequence[str]) -> dict[str, str]:
    """An id for each name, all with one suffix."""
    suffix = os.urandom(3).hex()
    return {name: f"{name}-{suffix}" for name in names}


def name_of(run_id: str) -> str:
    """A run's id is its name, a hyphen and a random suffix."""
    return run_id.rpartition("-")[0]


def _run_worker(arguments: list[str]) -> None:
    """Run the scenario that starts each id. A run named after `--hang` stops in the middle of a refund."""
    # Imported here so that the command's own process neither loads the SDK nor registers the demo's tools.
    from otel_trajectory.demo import releases, scenarios, shop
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
        elif (name := name_of(argument)) in RELEASE_RUNS:
            releases.released(argument, *RELEASE_RUNS[name])
        else:
            getattr(scenarios, name.replace("-", "_"))(argument)
    flush()


if __name__ == "__main__":
    _run_worker(sys.argv[1:])
