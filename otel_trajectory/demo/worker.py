"""The demo's agent process: `python -m otel_trajectory.demo.worker [--hang] RUN_ID...`."""

from __future__ import annotations

import sys

from otel_trajectory.demo import scenarios, shop
from otel_trajectory.demo.staging import HANG, PAID
from otel_trajectory.recording.install import flush, install


def wait_to_be_killed() -> None:
    flush()  # the run waited a second at most for the store, which a busy machine can exceed
    print(PAID, flush=True)
    sys.stdin.read()  # which ends if the parent dies first, so that this process is never left behind
    sys.exit(1)


def work(arguments: list[str]) -> None:
    """Each id starts with its scenario's name. Runs named after `--hang` stop in the middle of a refund."""
    install()
    for argument in arguments:
        if argument == HANG:
            shop.after_payment.append(wait_to_be_killed)
        else:
            getattr(scenarios, argument.partition("-")[0])(argument)
    flush()


if __name__ == "__main__":
    work(sys.argv[1:])
