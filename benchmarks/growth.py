"""Awkward shapes at one and ten times the size. Time and memory should grow no faster than the job."""

import itertools
import json
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

import otel_trajectory as trajectory
from benchmarks.features import write_otlp_json
from benchmarks.report import print_table, seconds
from benchmarks.traffic import batches, interleaved_runs, run_spans, whole_runs
from otel_trajectory.cli.main import main as command_line
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings


def stored(folder, spans, batch_size=512):
    """Seconds to ingest, beside the server's maintenance, and then to list. Also the rows."""
    with closing(open_sink(load_settings(store=folder))) as sink:
        maintenance = Maintenance(sink.store, retention=False)
        maintenance.start()
        took = sum(seconds(lambda batch=batch: sink.ingest(batch)) for batch in batches(spans, batch_size))
        took += seconds(maintenance.stop) + seconds(sink.store.refresh)
        return took, list(sink.store.summaries())


def one_long_run(folder, steps):
    took, [row] = stored(folder, run_spans(0, rounds=steps // 2), batch_size=20)
    assert row.steps == steps
    return took


def nested_sub_runs(folder, levels):
    def record_and_read():
        trajectory.install(folder)
        open_runs = []
        for level in range(levels + 1):
            open_runs.append(trajectory.run(f"Level {level}"))
            run_id = open_runs[-1].__enter__().run_id
        while open_runs:
            open_runs.pop().__exit__(None, None, None)
        trajectory.flush()
        with trajectory.open_store(folder) as store:
            run = store.get(run_id)
        assert run.model_dump_json().count('"delegation"') == levels

    return seconds(record_and_read)


def runs_in_one_trace(folder, runs):
    def spans():
        for number in range(runs):
            *steps, agent = run_spans(number, rounds=2, stamped=False)
            agent.attributes["run.id"], agent.parent_id = f"run-{number}", "f" * 16
            for span in (*steps, agent):
                span.trace_id = "f" * 32
                yield span

    took, rows = stored(folder, spans())
    assert [row.steps for row in rows] == [4] * runs
    return took


def runs_open_at_once(folder, runs):
    took, rows = stored(folder, interleaved_runs(range(runs), at_once=runs))
    assert len(rows) == runs
    return took


def replayed_calls(folder, calls):
    lookup = trajectory.tool(lambda number: {"order": number}, name="lookup")

    def agent():
        with trajectory.run("Look them all up", run_id="lookups"):
            return [lookup(number) for number in range(calls)]

    def replay_and_diff():
        with trajectory.replay(recorded) as replayed:
            agent()
        assert not trajectory.diff(recorded, replayed.trajectory)

    trajectory.install(folder)
    agent()
    trajectory.flush()
    with trajectory.open_store(folder) as store:
        recorded = store.get("lookups")
    return seconds(replay_and_diff)


def large_file(folder, megabytes):
    file = Path(folder, "spans.jsonl")
    write_otlp_json(file, whole_runs(range(10**6)), until_bytes=megabytes * 10**6)
    arguments = ["ingest", str(file), "--store", f"{folder}/store"]
    return seconds(lambda: CliRunner().invoke(command_line, arguments, catch_exceptions=False))


def large_transcript(folder, megabytes):
    """One Claude Code session, with 20 commands to a prompt and 4 KB of output to a command."""
    file, rounds = Path(folder, "session.jsonl"), itertools.count()
    with file.open("w") as lines:
        while lines.tell() < megabytes * 10**6:
            key = str(number := next(rounds))
            call = {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": f"cat {key}"}}
            output = {"type": "tool_result", "tool_use_id": key, "content": f"Line {key} of a file. " * 200}
            turns = [("user", f"Task {key}")] * (number % 20 == 0) + [
                ("assistant", [call]),
                ("user", [output]),
            ]
            for role, content in turns:
                message = {"id": key, "role": role, "content": content}
                print(
                    json.dumps({"type": role, "uuid": key, "sessionId": "s", "message": message}), file=lines
                )
    arguments = ["ingest", str(file), "--store", f"{folder}/store"]
    return seconds(lambda: CliRunner().invoke(command_line, arguments, catch_exceptions=False))


CASES = [
    ("A run of 100,000 steps, 20 a batch", one_long_run, 100_000),
    ("1,000 levels of sub-runs", nested_sub_runs, 1000),
    ("10,000 runs in one trace, named only at their roots", runs_in_one_trace, 10_000),
    ("1,000 runs open at once", runs_open_at_once, 1000),
    ("Replaying 5,000 calls, and the diff", replayed_calls, 5000),
    ("A 1 GB file of OTLP JSON", large_file, 1000),
    ("A 1 GB transcript of a coding agent", large_transcript, 1000),
]


def measure(case, size):
    with tempfile.TemporaryDirectory() as folder:
        took = case(folder, size)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return took, int(peak[1]) / 1e3


def in_a_fresh_process(case, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, size).result()


def main(peers):
    print_table(
        "Growth (a tenth of the size / the whole)",
        ["Case", "Seconds", "Peak memory, MB"],
        (
            [name, *zip(in_a_fresh_process(case, size // 10), in_a_fresh_process(case, size), strict=True)]
            for name, case, size in CASES
        ),
    )
