"""Runs the programs of tests/faults/ordeals.py."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

TESTS = Path(__file__).parents[1]
ORDEALS = (
    "killing_a_recorder",
    "killing_the_server",
    "killing_ingest",
    "killing_prune",
    "killing_a_migration",
    "crowding_a_store",
)


def come_through(ordeal, kills, folder):
    command = [sys.executable, TESTS / "faults" / "ordeals.py", ordeal, str(kills)]
    log = folder / "log"
    with log.open("w") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": str(TESTS)}, **options
        )
    try:
        assert process.wait(timeout=900) == 0, log.read_text()[-4000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
