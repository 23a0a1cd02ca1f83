"""Reading a store of a million runs."""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from random import Random

from msgspec.structs import replace

from benchmarks.report import median_seconds, print_table
from benchmarks.traffic import batches, whole_runs
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.query import STATES, RunFilter, epoch_microseconds
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.folder import DATABASE_FILE
from otel_trajectory.storage.tables import Chunk, Facet, Transaction, batched

REAL_RUNS = 1000
TERMINATIONS = ("goal_achieved",) * 16 + ("error", "error", "budget_exhausted", "interrupted")
READS = {
    "`list`": lambda store: store.page(),
    "`list --termination error --where tenant=t7`": lambda store: store.page(
        RunFilter(termination=("error",), where={"tenant": "t7"})
    ),
    "`stats`": lambda store: store.stats(),
    "`stats --by agent`": lambda store: store.stats("agent"),
    "`stats --by day`": lambda store: store.stats("day"),
    "`stats --by tenant`": lambda store: store.stats("tenant"),
    "`stats --by model`": lambda store: store.stats("model"),
    "`stats --by agent --by tenant`": lambda store: store.stats(["agent", "tenant"]),
}


def ingest_real_runs(sink):
    for batch in batches(whole_runs(range(REAL_RUNS))):
        sink.ingest(batch)
    sink.store.run_checks()


def add_lookalikes(store, count):
    """Rows made from a real run's, with varied values and a token chunk each. Ingest would take hours."""
    random, template = Random(count), store.database.summaries.rows(["run-0"])["run-0"]
    kept = [facet for facet in template.facets if facet.facet not in ("termination", "agent", "day")]
    for numbers in batched(range(count), 50_000):
        transaction = Transaction()
        for number in numbers:
            run_id, termination = random.randbytes(16).hex(), random.choice(TERMINATIONS)
            agent, tenant = f"agent-{random.randrange(8)}", f"t{random.randrange(100)}"
            started_at = template.summary.started_at - timedelta(days=30) * (count - number) / count
            measures = template.measures._replace(
                started_at=epoch_microseconds(started_at),
                termination=STATES.index(termination),
                success=int(termination == "goal_achieved"),
                duration=int(random.lognormvariate(16, 1)),
                cost=random.lognormvariate(-3, 1),
            )
            summary = replace(
                template.summary, run_id=run_id, started_at=started_at, termination=termination, agent=agent
            )
            own = {
                "termination": termination,
                "agent": agent,
                "where.tenant": tenant,
                "day": str(started_at.date()),
            }
            facets = kept + [Facet(name, value) for name, value in own.items()]
            transaction.summaries[run_id] = replace(
                template, summary=summary, measures=measures, facets=facets
            )
            transaction.put(Chunk(run_id, run_id[:20], run_id[::-1], False, 0, bytes(200)))
        store.database.commit(transaction)


def milliseconds_to_show(store):
    run_ids = iter(Random(1).sample(range(REAL_RUNS), 101))
    return 1e3 * median_seconds(lambda: store.get(f"run-{next(run_ids)}"), times=101)


def read_rows(store):
    yield "Find and fold a run", milliseconds_to_show(store)
    for name, read in READS.items():
        yield name, 1e3 * median_seconds(lambda read=read: read(store), times=3)


def main(peers, runs=1_000_000):
    with tempfile.TemporaryDirectory() as folder, closing(open_sink(load_settings(store=folder))) as sink:
        ingest_real_runs(sink)
        rows = [("Find and fold a run, among only 1,000", milliseconds_to_show(sink.store))]
        add_lookalikes(sink.store, runs - REAL_RUNS)
        rows += read_rows(sink.store)
        command = [Path(sys.executable).with_name("otel-trajectory"), "list", "--store", folder]
        whole = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True))
        rows.append(("`list`, whole process", 1e3 * whole))
        with closing(sqlite3.connect(Path(folder, DATABASE_FILE))) as bare:
            scan = "SELECT count(*), sum(cost) FROM facets WHERE facet = ''"
            rows.append(
                (
                    "Bare SQLite: count and one sum",
                    1e3 * median_seconds(lambda: bare.execute(scan).fetchall()),
                )
            )
    print_table(f"{runs:,} runs in SQLite", ["Read", "ms"], rows)
