"""Whatever befalls its processes, the store opens and nothing acknowledged is lost or doubled."""

import resource
import subprocess
from random import Random

import pytest

from otel_trajectory import open_store
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.ordeals import ORDEALS, come_through
from support.sample_spans import recorded_run


@pytest.mark.parametrize("ordeal", ORDEALS)
def test_the_store_comes_through(ordeal, tmp_path):
    """A short round of what tests/integration/test_kills.py does at length."""
    come_through(ordeal, 8, tmp_path)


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
