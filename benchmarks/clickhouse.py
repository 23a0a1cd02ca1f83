"""What `many_runs` times, on the ClickHouse engine embedded in this process (chdb)."""

import tempfile
from contextlib import closing
from itertools import chain

from benchmarks.many_runs import (
    REAL_RUNS,
    VARIED_RUNS,
    add_varied_summaries,
    ingest_real_runs,
    read_rows,
    real_rows,
)
from benchmarks.report import print_table, seconds
from benchmarks.traffic import SPANS_PER_RUN
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings

BYTES_ON_DISK = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()"


def multiply(client, times):
    """Repeat the varied summaries under new ids, each with a token chunk that has real ids, altered."""
    changed = "concat(run_id, '-', toString(number)) AS run_id, duration + rand() % duration AS duration"
    varied = "(SELECT * FROM summaries WHERE run_id LIKE 'like-%') AS varied"
    copies = f"SELECT varied.* REPLACE ({changed}) FROM {varied}, numbers(1, {times - 1}) AS n"
    client.command(f"INSERT INTO summaries {copies}")
    real = "(SELECT groupArray(ids) FROM chunks WHERE home LIKE 'run-___')"
    ids = f"translate({real}[1 + rand() % 900], '0123456789', '3816054927')"
    chunks = f"SELECT run_id, run_id, {ids}, 1 FROM summaries WHERE run_id LIKE 'like-%'"
    client.command(f"INSERT INTO chunks (home, trace_id, ids, has_ids) {chunks}")
    for table in ("summaries", "chunks"):
        client.command(f"OPTIMIZE TABLE {table} FINAL")


def main(peers, runs=1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        settings = load_settings(store=f"clickhouse+chdb://{folder}", key="a key for the benchmark")
        with closing(open_sink(settings)) as sink:
            store = sink.store
            took = seconds(lambda: ingest_real_runs(sink))
            [(stored,)] = store.database._engine.query(BYTES_ON_DISK)
            ingest = [(REAL_RUNS * SPANS_PER_RUN / took, stored / REAL_RUNS / 1e3)]
            title = "Ingest into ClickHouse, with making the spans and checking the runs"
            print_table(title, ["Spans/s", "Disk a run, KB"], ingest)
            rows = list(real_rows(store))
            add_varied_summaries(store)
            multiply(store.database._engine._client, runs // VARIED_RUNS)
            assert store.stats()[0].runs == runs + REAL_RUNS
            print_table(
                f"{runs + REAL_RUNS:,} runs in ClickHouse", ["Read", "ms"], chain(rows, read_rows(store))
            )
