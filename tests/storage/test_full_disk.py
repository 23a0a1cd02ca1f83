"""A store on a disk that is really full: a small tmpfs, in a mount namespace of the test's own."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import otel_trajectory as trajectory
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.erase import erase, targets
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from support.outcomes import attempt
from support.spans import new_id

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def fill_a_store(disk):
    def add(store, run_id):
        Pipeline(store).ingest(Batch(attempt(run_id, says=" ".join(new_id(200) for _ in range(400)))))

    def on_the_fullest_disk():
        with suppress(OSError), (disk / "log").open("ab", buffering=0) as log:
            while True:
                log.write(bytes(4096))
        return trajectory.open_store(disk / "store")

    stored = 0
    with trajectory.open_store(disk / "store") as store:
        with pytest.raises(StoreUnavailable, match="is full"):
            while True:
                add(store, str(stored))
                stored += 1
        with pytest.raises(StoreUnavailable, match="is full"):
            store.ping()
    assert stored > 50
    with on_the_fullest_disk() as store:
        assert len(store.page(limit=10_000)) == stored
    with on_the_fullest_disk() as store:
        assert erase(store, targets(store, ["1"]), "id", lambda: None)
    with on_the_fullest_disk() as store:
        store.set_retention_policy(Policy(keep_successes=0, keep_failures=0))
    with on_the_fullest_disk() as store:
        assert len(prune(store)) == stored - 1
    assert shutil.disk_usage(disk).free > 4 * 2**20
    with trajectory.open_store(disk / "store") as store:
        store.ping()
        add(store, "afterwards")


def test_runs_can_be_read_and_removed_whoever_filled_the_disk(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("mounting a small disk needs Linux's user namespaces")
    script = 'mount -t tmpfs -o size=12m none "$1" && exec "$2" "$3" "$1"'
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*UNSHARE, "sh", "-c", script, "sh", tmp_path, sys.executable, __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    fill_a_store(Path(sys.argv[1]))
