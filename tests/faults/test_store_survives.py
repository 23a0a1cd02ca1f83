"""Whatever befalls its processes, the store opens and nothing acknowledged is lost or doubled."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from otel_trajectory import open_store
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.sample_spans import recorded_run

ORDEALS = Path(__file__).with_name("ordeals.py")


@pytest.mark.parametrize(
    "ordeal",
    [
        "killing_a_recorder",
        "killing_the_server",
        "killing_ingest",
        "killing_prune",
        "killing_a_migration",
        "crowding_a_store",
    ],
)
def test_the_store_comes_through(ordeal, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ORDEALS.parents[1])}
    log = tmp_path / "log"
    with log.open("w") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen(
            [sys.executable, ORDEALS, ordeal], cwd=tmp_path, env=environment, **options
        )
    try:
        assert process.wait(timeout=900) == 0, log.read_text()[-4000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_full_disk_stops_ingest_with_its_cause_and_loses_nothing(tmp_path, cli):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    random, file = Random(1), tmp_path / "spans.pb"
    runs = [recorded_run(f"run-{number}", results=[random.randbytes(3000).hex()]) for number in range(300)]
    file.write_bytes(encode_protobuf(Batch([span for spans in runs for span in spans]), "traces"))
    full = subprocess.run(
        ["otel-trajectory", "ingest", file], preexec_fn=fill_disk, capture_output=True, text=True
    )
    assert (full.returncode, "Cannot use the store" in full.stderr, "Traceback" in full.stderr) == (
        2,
        True,
        False,
    )
    cli("ingest", file)
    with open_store() as store:
        assert [(row.runs, row.steps) for row in store.stats()] == [(300, 900)]
