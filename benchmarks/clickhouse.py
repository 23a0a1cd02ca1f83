"""Ten million runs on the ClickHouse engine, embedded in this process (chdb)."""

import tempfile
from contextlib import closing

from benchmarks.many_runs import REAL_RUNS, add_lookalikes, ingest_real_runs, read_rows
from benchmarks.report import print_table, seconds
from benchmarks.traffic import SPANS_PER_RUN
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings

RUNS, MADE_IN_PYTHON = 10_000_000, 100_000
BYTES_ON_DISK = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()"


def multiply(engine, times):
    """Repeat every summary under new ids, inside the engine."""
    changed = "lower(hex(sipHash128(run_id, number))) AS run_id, started_at - number AS started_at"
    copies = f"SELECT original.* REPLACE ({changed}) FROM summaries AS original, numbers({times - 1}) AS n"
    engine.command(f"INSERT INTO summaries {copies}")
    engine.command("OPTIMIZE TABLE summaries FINAL")


def main(peers):
    with tempfile.TemporaryDirectory() as folder:
        settings = load_settings(store=f"clickhouse+chdb://{folder}", key="a key for the benchmark")
        with closing(open_sink(settings)) as sink:
            store = sink.store
            took = seconds(lambda: ingest_real_runs(sink))
            [(stored,)] = store.database._engine.query(BYTES_ON_DISK)
            ingest = [(REAL_RUNS * SPANS_PER_RUN / took, stored / REAL_RUNS / 1e3)]
            print_table(
                "Ingest into ClickHouse, making the spans included", ["Spans/s", "Disk a run, KB"], ingest
            )
            add_lookalikes(store, MADE_IN_PYTHON - REAL_RUNS)
            multiply(store.database._engine._client, RUNS // MADE_IN_PYTHON)
            assert store.stats()[0].runs == RUNS
            print_table(f"{RUNS:,} runs in ClickHouse", ["Read", "ms"], read_rows(store))
