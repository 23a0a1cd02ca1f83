"""Reading, searching and erasing in a store of a million runs.

Ingest would take hours, so only 1,000 are real. The rest are copies of 10,000 short, varied summaries,
each with a token chunk and as much in the index of ids as a real run has. So the file is a fifth of its real
size, and erasure, which reads all of it, would take five times as long.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from random import Random

from msgspec.structs import replace

from benchmarks.report import folder_bytes, median_seconds, print_table, seconds
from benchmarks.traffic import batches, run_spans, whole_runs
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.query import STATES, RunFilter, epoch_microseconds
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.erase import erase, holding_values, targets
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.folder import DATABASE_FILE
from otel_trajectory.storage.ids import IdQuery
from otel_trajectory.storage.sqlite import id_index
from otel_trajectory.storage.tables import Facet, Transaction
from otel_trajectory.store.search import ValueSearch

REAL_RUNS, VARIED_RUNS = 1000, 10_000
TERMINATIONS = ("goal_achieved",) * 16 + ("error", "error", "budget_exhausted", "interrupted")
VALUES = {
    "a short id": "cus_8812",
    "a UUID": "6f1d8c52-93ab-4e07-b5c4-2a7e90d3f618",
    "an email address": "ana@example.com",
    "a phone number": "+44 7700 900123",
    "a phone number with no country code": "020 7946 0958",
    "a card": "4111 1111 1111 1111",
}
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
}


def ingest_real_runs(sink):
    """The first few each hold one of `VALUES`."""
    for number, value in enumerate(VALUES.values()):
        spans = run_spans(number)
        spans[1].attributes["gen_ai.tool.call.result"] += f" Reach them at {value} today."
        sink.ingest(Batch(spans))
    for batch in batches(whole_runs(range(len(VALUES), REAL_RUNS))):
        sink.ingest(batch)
    sink.store.run_checks()


def add_varied_summaries(store):
    random, template = Random(1), store.database.summaries.rows(["run-0"])["run-0"]
    kept = [facet for facet in template.facets if facet.facet not in ("termination", "agent", "day", "tool")]
    transaction = Transaction()
    for number in range(VARIED_RUNS):
        run_id, termination = f"like-{random.randbytes(12).hex()}", random.choice(TERMINATIONS)
        agent, tenant = f"agent-{random.randrange(8)}", f"t{random.randrange(100)}"
        started_at = template.summary.started_at - timedelta(days=30) * (1 - number / VARIED_RUNS)
        measures = template.measures._replace(
            started_at=epoch_microseconds(started_at),
            termination=STATES.index(termination),
            success=int(termination == "goal_achieved"),
            duration=int(random.lognormvariate(16, 1)),
            cost=random.lognormvariate(-3, 1),
        )
        summary = replace(
            template.summary,
            run_id=run_id,
            started_at=started_at,
            termination=termination,
            agent=agent,
            task=None,
        )
        own = {
            "termination": termination,
            "agent": agent,
            "where.tenant": tenant,
            "day": str(started_at.date()),
        }
        facets = kept + [Facet(name, value) for name, value in own.items()]
        transaction.summaries[run_id] = replace(
            template, summary=summary, measures=measures, facets=facets, metrics=None, table_rows=b""
        )
    store.database.commit(transaction)


def multiply(connection, times):
    """Repeat the varied summaries under new ids, and give each run a chunk."""
    connection.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000; BEGIN"
    )
    connection.execute(
        "CREATE TEMP TABLE copies AS SELECT value AS n FROM json_each(?)", [str([*range(1, times)])]
    )
    new_id = "printf('%s-%03d', run_id, n)"
    changed = {
        "run_id": new_id,
        "duration": "duration + abs(random() % duration)",
        "body": f"CAST(replace(CAST(body AS TEXT), run_id, {new_id}) AS BLOB)",
    }
    for table in ("summaries", "facets"):
        names = [name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")]
        columns = ", ".join(changed.get(name, name) for name in names)
        connection.execute(f"CREATE TEMP TABLE varied AS SELECT * FROM {table} WHERE run_id LIKE 'like-%'")
        connection.execute(f"INSERT INTO {table} SELECT {columns} FROM varied CROSS JOIN copies")
        connection.execute("DROP TABLE varied")
    connection.execute(
        "INSERT INTO chunks SELECT run_id, '', run_id, 0, 0, x'', 0 FROM summaries WHERE run_id LIKE 'like-%'"
    )


def repeat_index(connection):
    """Cover the token chunks with blocks of full size, made of the real runs' pages in shuffled order."""
    real, random = id_index.read_block(connection, 1), Random(2)
    [(first, newest)] = connection.execute("SELECT min(rowid), max(rowid) FROM chunks WHERE key = ''")
    block = real
    while 8 * (block.width + real.width) <= id_index.MAX_COLUMNS:
        moved = real._replace(columns=[start + block.chunks for start in real.columns])
        block = block.joined(moved)
    pages = block.pages()
    for start in range(first, newest + 1, block.chunks):
        last = min(start + block.chunks - 1, newest)
        starts = json.dumps([min(row_id - 1 + start, last) for row_id in block.columns])
        row = start, last, block.chunks, block.width, starts
        connection.execute("INSERT INTO id_blocks VALUES (?, ?, ?, ?, '', 0, ?)", row)
        random.shuffle(pages)
        connection.executemany("INSERT INTO id_pages VALUES (?, ?)", enumerate(pages, start * len(pages)))
    connection.execute("UPDATE id_blocks SET schema_version = (SELECT * FROM pragma_schema_version)")
    connection.executescript("PRAGMA journal_mode = WAL")


def fill_false_hits(store, connection):
    """Give a real body to each token chunk that the index cannot rule out, so that it costs as much."""
    for value in VALUES.values():
        query = IdQuery(ValueSearch(store.redactor, value, whole_words=False).terms())
        homes = json.dumps([chunk.home for chunk in store.database.chunks_with(query) if not chunk.body])
        body = "SELECT body FROM chunks AS real WHERE real.rowid = 100 + chunks.rowid % 500"
        connection.execute(
            f"UPDATE chunks SET body = ({body}) WHERE home IN (SELECT value FROM json_each(?))", [homes]
        )


def milliseconds_to_show(store):
    run_ids = iter(Random(1).sample(range(REAL_RUNS), 101))
    return 1e3 * median_seconds(lambda: store.get(f"run-{next(run_ids)}"), times=101)


def search(store, value, expected):
    assert [run.run_id for run in store.summaries(RunFilter(search=value), limit=50)] == expected


def forget(store, value):
    assert erase(store, targets(store, holding_values(store, [value]).run_ids), "value", lambda: None)


def real_rows(store):
    """While the store has only its real runs."""
    yield "Find and fold a run, among only 1,000", milliseconds_to_show(store)
    yield (
        "Searching 1,000 runs for `no-such-text`",
        1e3 * median_seconds(lambda: search(store, "no-such-text", []), 3),
    )


def read_rows(store):
    yield "Find and fold a run", milliseconds_to_show(store)
    for name, read in READS.items():
        yield name, 1e3 * median_seconds(lambda read=read: read(store), times=3)
    for number, (name, value) in enumerate(VALUES.items()):
        # Once, since ClickHouse remembers which rows a condition ruled out.
        yield f"`list --search`, {name}", 1e3 * seconds(partial(search, store, value, [f"run-{number}"]))
    email = VALUES["an email address"]
    yield (
        "`forget --value --dry-run`",
        1e3 * seconds(lambda: targets(store, holding_values(store, [email]).run_ids)),
    )
    yield "`forget --value`, the first time", 1e3 * seconds(lambda: forget(store, email))
    yield "`forget --value`, again", 1e3 * seconds(lambda: forget(store, VALUES["a UUID"]))


def command_rows(folder):
    program = Path(sys.executable).with_name("otel-trajectory")
    for command in ("list", "list --search cus_8812", "stats"):
        arguments = [program, *command.split(), "--store", folder]
        took = median_seconds(lambda a=arguments: subprocess.run(a, check=True, capture_output=True), times=3)
        yield f"`{command}`, whole process", 1e3 * took


def build(sink, runs):
    store, path = sink.store, Path(sink.store.settings.store, DATABASE_FILE)
    ingest_real_runs(sink)
    took = seconds(store.index_ids)
    [(indexed,)] = store.database._engine.query(
        "SELECT count(DISTINCT home) FROM chunks, id_blocks WHERE chunks.rowid <= last"
    )
    rows = [("Indexing the ids of 1,000 runs", 1e6 * took / indexed), *real_rows(store)]
    add_varied_summaries(store)
    store.database.close()
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        multiply(connection, runs // VARIED_RUNS)
        repeat_index(connection)
        store.index_ids()
        fill_false_hits(store, connection)
    return rows


def main(peers, runs=1_000_000):
    with tempfile.TemporaryDirectory() as folder, closing(open_sink(load_settings(store=folder))) as sink:
        rows = [*build(sink, runs), *command_rows(folder), *read_rows(sink.store)]
        title = f"{runs + REAL_RUNS:,} runs in SQLite, {folder_bytes(folder) / 1e9:.1f} GB"
    print_table(title, ["Read", "ms"], rows)
