"""SQL over a million steps, and what keeping them costs the indexer."""

import asyncio
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing

import psutil
from msgspec.structs import replace

from benchmarks.interfaces import COMMAND, KEY, TOTALS, Serving, mcp_client
from benchmarks.report import print_table
from benchmarks.traffic import batches, run_spans
from otel_trajectory.analysis.tables import pack_rows
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import Transaction, batched

REAL_RUNS, STEPS = 100, 1_000_000
QUERIES = {
    "`SELECT 1`": "SELECT 1",
    "Count, time and cost by kind and name": TOTALS,
    "95th percentile by agent and tool, with a join": (
        "SELECT r.agent, name, quantile_cont(s.seconds, 0.95) FROM steps s JOIN runs r USING (run_id) "
        "WHERE kind = 'tool' GROUP BY ALL"
    ),
    "The results of one run's steps": "SELECT result FROM steps WHERE run_id = 'run-7'",
}


def index_real_runs(sink, rounds):
    """Ingest some runs, and return the share of indexing's CPU time that goes to packing their rows."""
    for batch in batches(span for number in range(REAL_RUNS) for span in run_spans(number, rounds=rounds)):
        sink.ingest(batch)
    sink.store.summary("run-0")  # which imports the fold
    started = time.process_time()
    sink.store.refresh()
    indexing, runs = time.process_time() - started, list(sink.store.find())
    started = time.process_time()
    for run in runs:
        pack_rows(run, ())
    packing = time.process_time() - started
    sink.store.run_checks()
    return packing / indexing


def add_copies(store, numbers):
    """The real runs' rows under other ids. A query with no content reads nothing else."""
    real = list(store.database.summaries.rows([f"run-{number}" for number in range(REAL_RUNS)]).values())
    for some in batched(numbers, 10_000):
        transaction = Transaction()
        for number in some:
            row, run_id = real[number % REAL_RUNS], f"copy-{number}"
            transaction.summaries[run_id] = replace(row, summary=replace(row.summary, run_id=run_id))
        store.database.commit(transaction)


def fill(place, steps=STEPS, steps_per_run=40):
    """Make a store, and return what `index_real_runs` does."""
    with closing(open_sink(load_settings(store=place, key=KEY))) as sink:
        share = index_real_runs(sink, steps_per_run // 2)
        add_copies(sink.store, range(REAL_RUNS, steps // steps_per_run))
    return share


def measured(place, query):
    """The rows of the whole command, and its seconds, CPU seconds and peak MB."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(
            [COMMAND, "sql", "--json", "--store", place, query],
            stdout=output,
            env=os.environ | {"OTEL_TRAJECTORY_KEY": KEY},
        )
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        figures = time.perf_counter() - started, sum(process.cpu_times()[:2]), peak / 1e6
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, query)
        output.seek(0)
        return list(map(json.loads, output)), figures


def totalled(place, steps=STEPS):
    rows, figures = measured(place, TOTALS)
    assert sum(row["n"] for row in rows) == steps
    return figures


async def tool_seconds(place):
    async with mcp_client(place) as client:
        started = time.perf_counter()
        assert not (await client.call_tool("sql", {"query": TOTALS})).is_error
        return time.perf_counter() - started


def main(peers):
    with tempfile.TemporaryDirectory() as parent:
        usual, short, clickhouse = (f"{parent}/{name}" for name in ("usual", "short", "clickhouse"))
        share = fill(usual)
        rows = [(name, *measured(usual, query)[1]) for name, query in QUERIES.items()]
        rows.append(("That count, as the MCP tool", asyncio.run(tool_seconds(usual)), "", ""))
        with Serving(usual) as server:
            rows.append(("That count, through a server", *totalled(f"http://127.0.0.1:{server.port}")))
        fill(clickhouse := f"clickhouse+chdb://{clickhouse}")
        rows.append(("That count, on embedded ClickHouse", *totalled(clickhouse)))
        fill(short, steps_per_run=10)
        rows.append(("That count, in runs of 10 steps", *totalled(short)))
        with closing(open_sink(load_settings(store=usual, key=KEY))) as sink:
            add_copies(sink.store, range(STEPS // 40, 3 * STEPS // 40))
        rows.append(("That count, over three million steps", *totalled(usual, 3 * STEPS)))
    print_table(f"`sql` over {STEPS:,} steps, in runs of 40", ["Query", "s", "CPU s", "Peak MB"], rows)
    print(f"\nPacking rows takes {share:.1%} of the time of indexing, without the checks.")
