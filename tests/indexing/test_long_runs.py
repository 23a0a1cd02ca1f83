"""A small batch does not have a long run folded again, and nothing that matters is late for that."""

import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from otel_trajectory.indexing import lag, membership, outlines
from otel_trajectory.indexing import runs as indexed_runs
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.erase import holding_values
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import StoredAccount
from otel_trajectory.store import accounts
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal
from support.long_runs import SHAPES, LinkedTraces, LongRun, ManyTraces, Named, NamedOnlyAtItsStart
from support.sample_spans import recorded_run
from support.spans import new_id, new_trace

every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture
def clock(monkeypatch):
    """It moves only when told to."""
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(time, "time_ns", lambda: int(clock.now * 1e9))
    return clock


@pytest.fixture
def store(clock, monkeypatch):
    monkeypatch.setattr(lag, "LONG_RUN", 100)
    monkeypatch.setattr(outlines, "LONG_RUN", 100)
    monkeypatch.setattr(lag, "SECONDS_PER_RECORD", 0.1)
    with closing(DatabaseStore(load_settings())) as store:
        yield store


@pytest.fixture
def send(store):
    """Ingest a live batch, and then do what a server does unasked."""
    pipeline = Pipeline(store, live=True)

    def send(spans=()):
        pipeline.ingest(Batch(list(spans)))
        store.indexer.refresh_ready(lambda: True)

    return send


@pytest.fixture
def folds(monkeypatch):
    folded, fold = [], indexed_runs.fold_run
    monkeypatch.setattr(indexed_runs, "fold_run", lambda id_, *rest: folded.append(id_) or fold(id_, *rest))
    return folded


@pytest.fixture
def behind(store, send, folds, clock):
    """Makes a run of 210 spans, and sends it three small batches, a second apart."""

    def make(shape):
        run = shape()
        send(run.batch(210))
        folds.clear()
        for _ in range(3):
            clock.now += 1
            send(run.batch())
        return run

    return make


def listed(store, run):
    return next(row for row in store.page() if row.run_id == run.id)


def stored_row(store, run):
    return store.database.summaries.rows([run.id])[run.id].summary


@every_shape
def test_small_batches_and_lists_fold_nothing_and_one_run_is_read_exactly(store, behind, folds, clock, shape):
    run = behind(shape)
    row = listed(store, run)
    assert run.id not in folds
    assert row.last_seen_at.timestamp() >= int(clock.now)
    assert row.revision < store.get(run.id).revision == store.summary(run.id).revision


@every_shape
def test_a_failure_is_indexed_and_due_for_export_at_once(store, behind, send, shape):
    run = behind(shape)
    (outbox := store.outbox("exporter")).subscribe()
    send(run.end())
    assert (stored_row(store, run).termination, stored_row(store, run).failed) == ("error", True)
    assert run.id in [due.run_id for due in outbox.due(10)]


def test_a_failure_that_only_the_fold_can_tell_does_not_wait_behind_many_successes(store, send, clock):
    for number, finish_reason in enumerate(["stop"] * 8 + ["content_filter"]):
        t = new_trace(start=clock.now - 100 + 10 * number, run_id="r")
        run = t.run(attempt=f"a{number}")
        for _ in range(40 if finish_reason == "stop" else 0):
            t.tool(run, "look", lasts=0.001)
        t.model(run, "Done.").attributes["gen_ai.response.finish_reasons"] = [finish_reason]
        send(t.spans)
    assert store.database.summaries.rows(["r"])["r"].summary.termination == "error"


@pytest.mark.parametrize("hidden", ["start", "span_id"])
def test_an_end_under_a_missing_parent_is_known_by_its_time_or_by_its_id(store, behind, send, folds, hidden):
    run = behind(Named)
    last = run.t.agent(run.top, "orchestrator", **run.now())
    last.parent_id = run.top.parent_id
    last.start, last.span_id = (
        (last.start, run.top.span_id) if hidden == "start" else (run.top.start, new_id())
    )
    send([last])
    assert folds == [run.id]


def test_a_run_that_failed_or_paused_is_running_as_soon_as_it_resumes(store, behind, send):
    run = behind(Named)
    send(run.end())
    again = new_trace(start=time.time(), run_id=run.id)
    again.run("Try again")
    send(again.spans[1:])
    assert listed(store, run).termination == "running"


@pytest.mark.parametrize("shape", [LongRun, ManyTraces])
def test_a_server_catches_up_once_a_run_is_quiet(store, behind, send, folds, clock, shape):
    run = behind(shape)
    clock.now += 23
    send(), send()
    assert folds == [run.id]
    assert stored_row(store, run).revision == store.get(run.id).revision


def test_a_list_catches_up_after_a_tenth_of_growth_or_a_while(store, behind, clock, send):
    run = behind(NamedOnlyAtItsStart)
    send(run.batch(30))
    assert listed(store, run).revision == store.get(run.id).revision
    send(run.batch())
    clock.now += 27
    assert listed(store, run).revision == store.get(run.id).revision


def test_a_run_is_abandoned_by_its_last_batch_and_not_by_its_last_fold(store, behind, send, clock):
    run = behind(NamedOnlyAtItsStart)
    clock.now += store.settings.abandoned_after - 2
    send()
    assert stored_row(store, run).termination == "running"
    clock.now += 4
    send()
    assert stored_row(store, run).cause == "abandoned"


def test_totals_filters_labels_and_files_do_not_lag(store, behind, send):
    run = behind(Named)
    run.t.tool(run.top, "refund", **run.now())
    send(run.batch())
    assert [row.run_id for row in store.page(RunFilter(tool="refund"))] == [run.id]
    send(run.batch())
    assert store.stats()[0].steps == len(list(store.get(run.id).walk()))
    store.label(run.id, {"seen": True})
    assert listed(store, run).labels == {"seen": True}
    Pipeline(store).ingest(Batch(run.batch()))
    assert listed(store, run).revision == store.get(run.id).revision


def test_retention_and_erasure_see_what_a_list_does_not_yet(store, behind, send, clock):
    run = behind(ManyTraces)
    stale = listed(store, run)
    assert store.remove(Removal(run.id, stale.revision)) == []
    store.set_retention_policy(Policy(keep_successes=2, keep_failures=2))
    assert prune(store) == {}
    run.t.tool(run.top, "look", {"user": "zebra-crossing"}, **run.now())
    send(run.batch(0))
    assert holding_values(store, ["zebra-crossing"]).run_ids == [run.id]


def test_a_new_chunk_leaves_alone_the_traces_that_link_to_other_spans(store, behind, send, monkeypatch):
    run, looked_at, outlines_of = behind(LinkedTraces), set(), membership.outlines_of
    monkeypatch.setattr(
        membership, "outlines_of", lambda db, ids: looked_at.update(ids) or outlines_of(db, ids)
    )
    send(batch := run.batch())
    assert looked_at == {span.trace_id for span in batch}
    assert [row.run_id for row in store.page()] == [run.id]


def test_a_new_chunk_is_placed_without_reading_the_others(store, behind, send, monkeypatch):
    run, read, unpack = behind(NamedOnlyAtItsStart), [], outlines.unpack
    monkeypatch.setattr(outlines, "unpack", lambda chunks: read.extend(chunks) or unpack(chunks))
    send(run.batch())
    assert len(read) == 1
    assert len(store.get(run.id).steps) == 210 + 4 * 3


def test_an_idle_round_reads_no_open_run(store, send, monkeypatch):
    send([span for number in range(5) for span in recorded_run(f"r{number}", start=time.time())[:2]])
    monkeypatch.setattr(store.database.summaries, "rows", lambda run_ids: pytest.fail(f"It read {run_ids}"))
    send()


def test_any_process_enters_a_late_attempt_by_folding_only_what_is_new(store, send, monkeypatch):
    attempts = [new_trace(start=time.time() - 100 + 10 * n, run_id="r") for n in range(8)]
    for number, t in enumerate(attempts):
        t.tool(t.run(attempt=f"a{number}"), "look")
    unfinished = attempts[6].spans.pop(0)
    send(span for t in attempts[:7] for span in t.spans)
    assert accounts.Accounts(store).of("r").spent.steps == 7
    send([unfinished, *attempts[7].spans])
    read, unpack = [], accounts.unpack
    monkeypatch.setattr(accounts, "unpack", lambda chunks: read.extend(chunks) or unpack(chunks))
    account = accounts.Accounts(store).of("r")
    assert {chunk.trace_id for chunk in read} == {t.trace_id for t in attempts[6:]}
    assert (account.spent.steps, account.spent.seconds) == (8, store.get("r").working_seconds)
    store.remove(Removal("r", forget=True))
    assert store.database.find(StoredAccount) == []
