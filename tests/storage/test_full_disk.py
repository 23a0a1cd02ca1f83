"""A store on a disk that is really full: a small tmpfs, in a mount namespace of the test's own."""

import base64
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import otel_trajectory as trajectory
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.model.record import Record, ToolCall
from otel_trajectory.retention.erase import erase, targets
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from support.spans import new_id

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def fill_a_store(disk):
    def add(store, run_id, size=100_000):
        """It goes past the redactor, which would take most of the time."""
        text = base64.b64encode(os.urandom(size)).decode()
        store.append(
            [
                Record(
                    "tool",
                    new_id(32),
                    new_id(),
                    start=10**18,
                    end=10**18,
                    run_id=run_id,
                    call=ToolCall("read"),
                    result=text,
                )
            ]
        )

    def on_the_fullest_disk():
        with suppress(OSError), (disk / "log").open("ab", buffering=0) as log:
            while True:
                log.write(bytes(2**16))
        return trajectory.open_store(disk / "store")

    stored = 1
    with trajectory.open_store(disk / "store") as store:
        assert store.redactor  # which makes the key
        for _ in range(20):  # one run that needs more room than a store of small ones keeps
            add(store, "large")
        assert 3 * 2**20 < (disk / "store" / "trajectories.reserve").stat().st_size <= 4 * 2**20
        for number in range(stored, stored := 26):
            add(store, str(number))
        assert store.database.index_ids()  # a block that is larger than what the reserve has for it
        for size in (200_000, 0):
            with pytest.raises(StoreUnavailable, match="is full"):
                while True:
                    add(store, str(stored), size)
                    stored += 1
        with pytest.raises(StoreUnavailable, match="is full"):
            store.ping()
    assert stored > 50
    with on_the_fullest_disk() as store:
        assert len(store.page(limit=10_000)) == stored
    with on_the_fullest_disk() as store:
        assert erase(store, targets(store, ["large"]), "id", lambda: None)
    with on_the_fullest_disk() as store:
        store.set_retention_policy(Policy(keep_successes=0, keep_failures=0))
    with on_the_fullest_disk() as store:
        assert len(prune(store, now=datetime.now(UTC) + timedelta(days=1))) == stored - 1
    assert shutil.disk_usage(disk).free > 4 * 2**20
    with trajectory.open_store(disk / "store") as store:
        store.ping()
        add(store, "afterwards")


def test_runs_can_be_read_and_removed_whoever_filled_the_disk(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("mounting a small disk needs Linux's user namespaces")
    script = 'mount -t tmpfs -o size=64m none "$1" && exec "$2" "$3" "$1"'
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*UNSHARE, "sh", "-c", script, "sh", tmp_path, sys.executable, __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    fill_a_store(Path(sys.argv[1]))
