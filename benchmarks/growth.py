"""Awkward shapes at one and ten times the size.

Time and memory should grow no faster than the job, and one more batch, list or attempt should cost the same.
`python -m benchmarks.growth` prints only the table of the latter, which is the quick one.
"""

import itertools
import json
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from click.testing import CliRunner

import otel_trajectory as trajectory
from benchmarks.features import write_otlp_json
from benchmarks.report import print_table, seconds
from benchmarks.traffic import batches, interleaved_runs, run_spans, whole_runs
from otel_trajectory.cli.main import main as command_line
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import Pipeline, open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import Policy
from otel_trajectory.settings import load_settings
from otel_trajectory.store.accounts import Accounts

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.long_runs import SHAPES, LongRun, ManyTraces
from support.spans import new_trace

REPEATS = 15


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


@contextmanager
def serving(folder, **settings):
    """A store, and a function that does what a server does for a live batch: ingest and then maintenance."""
    with closing(open_sink(load_settings(store=folder, **settings), live=True)) as sink:
        maintenance = Maintenance(sink.store, retention=True)

        def receive(spans):
            sink.ingest(Batch(spans))
            maintenance.once()

        yield sink.store, receive
        maintenance.stop()


def cpu_milliseconds(work):
    started = time.process_time()
    work()
    return 1e3 * (time.process_time() - started)


def small_batches(store, receive, next_batch):
    """The mean cost of a batch, and of a list after it, with whatever fold either brings about."""
    store.run_checks()
    store.index_ids()
    costs = [
        (cpu_milliseconds(partial(receive, next_batch())), cpu_milliseconds(store.page))
        for _ in range(REPEATS)
    ]
    return [sum(column) / REPEATS for column in zip(*costs, strict=True)]


def on_a_long_run(shape, folder, spans, exported=False):
    with serving(folder, exporters=[f"jsonl:{folder}/runs.jsonl"] * exported) as (store, receive):
        if exported:
            store.set_retention_policy(Policy(sample_successes=0.1))
        run = shape()
        sink = Pipeline(store, live=True)
        for _ in range(spans // 20):
            sink.ingest(Batch(run.batch(20)))
        receive(run.batch())
        return small_batches(store, receive, run.batch)


def among_other_runs(folder, runs, ended):
    with serving(folder) as (store, receive):
        others = [run_spans(number, rounds=2) for number in range(runs)]
        receive([span for spans in others for span in spans[:2]])
        store.refresh()
        receive([span for spans in others for span in spans[2 : None if ended else 3]])
        if ended:
            store.run_checks()
        store.index_ids()
        run = LongRun()
        receive(run.batch())
        costs = [cpu_milliseconds(partial(receive, run.batch())) for _ in range(REPEATS)]
        store.refresh()
        return sum(costs) / REPEATS, cpu_milliseconds(store.page)


def entering_an_attempt(folder, attempts):
    """What a new process has to read and fold to learn what the earlier attempts, of 20 calls each, spent."""
    with closing(open_sink(load_settings(store=folder), live=True)) as sink:
        costs = []
        for number in range(attempts):
            costs.append(cpu_milliseconds(partial(Accounts(sink.store).of, "again")))
            t = new_trace(start=time.time() - 100 * (attempts - number), run_id="again")
            run = t.run(attempt=f"attempt-{number}")
            for page in range(20):
                t.tool(run, "look", {"page": page})
            sink.ingest(Batch(t.spans))
        return sum(costs[-10:]) / 10, "-"


FLAT_CASES = [
    *(
        (f"A run of 10,000 spans: {name}", partial(on_a_long_run, shape), 10_000)
        for name, shape in SHAPES.items()
    ),
    ("The same, with an exporter and sampling", partial(on_a_long_run, ManyTraces, exported=True), 10_000),
    ("2,000 other runs, open", partial(among_other_runs, ended=False), 2000),
    ("2,000 other runs, ended", partial(among_other_runs, ended=True), 2000),
    ("Entering attempt 200, in place of the batch", entering_an_attempt, 200),
]


def print_flat_costs():
    def costs(case, size):
        with tempfile.TemporaryDirectory() as folder:
            return case(folder, size)

    costs(partial(on_a_long_run, SHAPES["model calls"]), 100)  # for the imports and the price list
    print_table(
        "Flat costs, in milliseconds of CPU (a tenth of the size / the whole)",
        ["Case", "One more batch of 3 spans", "A list after it"],
        (
            [name, *zip(costs(case, size // 10), costs(case, size), strict=True)]
            for name, case, size in FLAT_CASES
        ),
    )


def measure(case, size):
    with tempfile.TemporaryDirectory() as folder:
        took = case(folder, size)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return took, int(peak[1]) / 1e3


def in_a_fresh_process(case, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, size).result()


def main(peers):
    print_flat_costs()
    print_table(
        "Growth (a tenth of the size / the whole)",
        ["Case", "Seconds", "Peak memory, MB"],
        (
            [name, *zip(in_a_fresh_process(case, size // 10), in_a_fresh_process(case, size), strict=True)]
            for name, case, size in CASES
        ),
    )


if __name__ == "__main__":
    print_flat_costs()
