"""Work on many runs makes no query for each, which in ClickHouse would cost more than all the rest."""

from contextlib import closing

import pytest

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.sqlite.engine import SqliteEngine
from otel_trajectory.store import reading
from support.sample_spans import tool_run

RUNS = 30  # twice as many are still one page


@pytest.fixture
def queries_of(cli, tmp_path, monkeypatch):
    """How many queries a command makes on a new store of so many runs, which it may read as an export."""
    made, query = [], SqliteEngine.query
    monkeypatch.setattr(SqliteEngine, "query", lambda *call: made.append(call) or query(*call))
    monkeypatch.setattr(reading, "MAX_UNASKED_SECONDS", 3600)

    def count(command, runs):
        store = tmp_path / str(runs)
        spans = [span for number in range(runs) for span in tool_run(f"run-{number}", returned="cus_8812")]
        with closing(open_sink(load_settings(store=store))) as sink:
            sink.ingest(Batch(spans))
        cli("retention", "set", "--keep-successes", "1m", "--keep-failures", "1m", "--yes", "--store", store)
        exported = cli("export", "--store", store).stdout
        made.clear()
        cli(*command.split(), "--store", store, input=exported)
        return len(made)

    return count


@pytest.mark.parametrize("command", ["export", "check", "ingest", "prune", "forget --value cus_8812 --yes"])
def test_twice_the_runs_add_less_than_a_query_for_each(queries_of, command):
    assert 0 < queries_of(command, 2 * RUNS) < queries_of(command, RUNS) + RUNS
