"""SQL over a million steps, what keeping them costs the indexer, and the MCP tools on the same store."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters
from msgspec.structs import replace

from benchmarks.report import print_table
from benchmarks.traffic import batches, whole_runs
from otel_trajectory.analysis.tables import pack_rows
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import Transaction, batched

COMMAND = str(Path(sys.executable).with_name("otel-trajectory"))
REAL_RUNS, STEPS_PER_RUN = 100, 40
TOTALS = "SELECT kind, name, count(*) AS n, sum(seconds), sum(cost_usd) FROM steps GROUP BY ALL"
QUERIES = {
    "`SELECT 1`": "SELECT 1",
    "Count, time and cost by kind and name": TOTALS,
    "95th percentile by agent and tool, with a join": (
        "SELECT r.agent, name, quantile_cont(s.seconds, 0.95) FROM steps s JOIN runs r USING (run_id) "
        "WHERE kind = 'tool' GROUP BY ALL"
    ),
    "The results of one run's steps": "SELECT result FROM steps WHERE run_id = 'run-7'",
}
CALLS = {
    "statistics": {"by": "tool"},
    "find_runs": {},
    "outline_run": {"run_id": "run-7"},
    "sql": {"query": TOTALS},
}


def index_real_runs(sink):
    """Ingest some runs, and return the share of indexing's CPU time that goes to packing their rows."""
    for batch in batches(whole_runs(range(REAL_RUNS))):
        sink.ingest(batch)
    sink.store.get("run-0")  # which imports the fold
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


def measured(place, query):
    """The rows of the whole command, and its seconds, CPU seconds and peak MB."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([COMMAND, "sql", "--json", "--store", place, query], stdout=output)
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        figures = time.perf_counter() - started, sum(process.cpu_times()[:2]), peak / 1e6
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, query)
        output.seek(0)
        return list(map(json.loads, output)), figures


def totalled(place, steps):
    rows, figures = measured(place, TOTALS)
    assert sum(row["n"] for row in rows) == steps
    return figures


async def tool_seconds(folder):
    rows = []
    async with Client(StdioServerParameters(command=COMMAND, args=["mcp", "--store", folder])) as client:
        for name, arguments in CALLS.items():
            started = time.perf_counter()
            assert not (await client.call_tool(name, arguments)).is_error
            rows.append((f"`{name}`", time.perf_counter() - started))
    return rows


def main(peers, steps=1_000_000):
    runs = steps // STEPS_PER_RUN
    with tempfile.TemporaryDirectory() as folder, closing(open_sink(load_settings(store=folder))) as sink:
        share = index_real_runs(sink)
        add_copies(sink.store, range(REAL_RUNS, runs))
        rows = [(name, *measured(folder, query)[1]) for name, query in QUERIES.items()]
        calls = asyncio.run(tool_seconds(folder))
        add_copies(sink.store, range(runs, 3 * runs))
        rows.append(("The same count over three times as many", *totalled(folder, 3 * steps)))
    print_table(f"`sql` over {steps:,} steps in {runs:,} runs", ["Query", "s", "CPU s", "Peak MB"], rows)
    print_table("MCP tools on that store", ["Tool", "s"], calls)
    print(f"\nPacking rows takes {share:.1%} of the time of indexing, without the checks.")
