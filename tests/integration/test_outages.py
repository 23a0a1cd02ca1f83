"""Seeded rounds of a store that is locked, full, hung or down, crossed with ways for a process to die."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import otel_trajectory as trajectory
from support.agents import kinds, stop
from support.recording import run_python
from support.serving import serving
from support.stack import KEY, free_addresses


def test_no_ended_run_and_no_irreversible_start_is_lost_or_doubled(tmp_path, store_folder, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", KEY)
    [absent] = free_addresses(1)
    with serving(tmp_path / "hung", key=KEY) as server:
        stores = [str(store_folder), server.url, f"http://{absent}"]
        program = Path(__file__).with_name("outage_rounds.py")
        command = [sys.executable, program, *stores[:2], str(server.process.pid), stores[2]]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        with serving(tmp_path / "down", key=KEY, port=absent.partition(":")[2]):
            runs = {}
            for name in stores:
                run_python("trajectory.install(sys.argv[1]); assert trajectory.flush(120)", name)
                with trajectory.open_store(name) as store:
                    runs[name] = {run.run_id: run for run in store.find()}

    rounds = json.loads(done.stdout)
    assert "Traceback" not in done.stderr and "cannot write" in done.stderr
    assert len({(one["fault"], one["death"]) for one in rounds}) == 25
    assert sum("refunded" in one["said"] and one["fault"] != "none" for one in rounds) >= 200
    for one in rounds:
        run = runs[one["store"]].get(one["id"])
        assert one["status"] == (-signal.SIGKILL if "SIGKILL" in one["death"] else 0), one
        if "refunded" in one["said"]:
            assert run and (kinds(run).count("tool"), len(run.attempts)) == (1, 1), one
        if "ended" in one["said"]:
            assert (kinds(run), stop(run), run.gaps) == (
                ["model", "tool", "model"],
                ("goal_achieved", None),
                [],
            ), one
            assert run.usage.input_tokens == 18, one
