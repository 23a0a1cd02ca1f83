"""The indexer folds a run once for each revision, holds no lock meanwhile, and minds the settings."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from otel_trajectory.analysis.checks import runner
from otel_trajectory.indexing import runs as indexed_runs
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.store.removal import Removal
from support.engines import sqlite_only
from support.otlp_endpoint import http_endpoint
from support.sample_spans import recorded_run


@pytest.fixture
def calls(monkeypatch):
    """Counts the folds and the checks of each run."""
    counts = Counter()
    fold, check = indexed_runs.fold_lazily, runner.Checker.run

    def counting_fold(run_id, *args, **kwargs):
        counts[f"fold {run_id}"] += 1
        return fold(run_id, *args, **kwargs)

    def counting_check(checker, run, *args):
        counts[f"check {run.run_id}"] += 1
        return check(checker, run, *args)

    monkeypatch.setattr(indexed_runs, "fold_lazily", counting_fold)
    monkeypatch.setattr("otel_trajectory.folding.fold.fold_lazily", counting_fold)
    monkeypatch.setattr(runner.Checker, "run", counting_check)
    return counts


@contextmanager
def fold_held_up(monkeypatch, work):
    """Runs `work` on a thread, and holds its first fold, with the records read, until the block ends."""
    has_read, may_go_on, fold = threading.Event(), threading.Event(), indexed_runs.fold_lazily

    def slow_fold(*args, **kwargs):
        if not has_read.is_set():
            has_read.set()
            may_go_on.wait(120)
        return fold(*args, **kwargs)

    monkeypatch.setattr(indexed_runs, "fold_lazily", slow_fold)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(work)
        try:
            assert has_read.wait(120)
            yield
        finally:
            may_go_on.set()
        done.result()


class Spoiler(list):
    """An exporter that changes what it is given."""

    def export(self, trajectories):
        self.extend((run.run_id, len(run.steps)) for run in trajectories)
        for run in trajectories:
            run.steps.clear()


def test_one_fold_and_one_check_feed_the_summary_every_exporter_and_expiry(
    open_database, calls, monkeypatch, tmp_path
):
    monkeypatch.setattr("otel_trajectory.exporters.worker.TIMEOUT_SECONDS", 120)
    monkeypatch.setattr("otel_trajectory.ingest.maintenance.TICK_SECONDS", 120)
    monkeypatch.setattr(time, "process_time", lambda: 0)  # the process is idle
    first, second = Spoiler(), Spoiler()
    with http_endpoint() as endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.url)
        exporters = [first, second, "otlp", f"jsonl:{tmp_path / 'runs.jsonl'}"]
        store = open_database(exporters=exporters, export_sampled=True)
        maintenance = Maintenance(store, retention=True)
        Pipeline(store).ingest(Batch(recorded_run("4471")))
        maintenance.once()
        maintenance.stop()
    assert first == second == [("4471", 3)]
    assert [(row.steps, row.failed_checks) for row in store.page()] == [(3, ())]
    assert store.page(RunFilter(failed_check="any")) == []
    assert calls == {"fold 4471": 1, "check 4471": 1}
    store.set_retention_policy(Policy(keep_successes=0))
    assert prune(store) == {"4471": "expired"}
    assert calls["check 4471"] == 1


def test_a_slow_fold_holds_up_no_one_and_does_not_replace_a_later_one(
    open_database, store, send, monkeypatch
):
    spans, slow = recorded_run("4471", start=time.time()), open_database()
    send(spans[:2])
    with fold_held_up(monkeypatch, slow.refresh):
        send(spans[2:], recorded_run("other"))
        assert [row.termination for row in store.page()] == ["goal_achieved"] * 2
    assert [(row.termination, row.steps) for row in slow.page()] == [("goal_achieved", 3)] * 2


def test_records_that_arrive_during_a_fold_are_not_missed(open_database, store, send, monkeypatch):
    spans = recorded_run("4471", start=time.time())
    send(spans[:2])
    with fold_held_up(monkeypatch, open_database().refresh):
        send(spans[2:])
        store.tidy()
    assert [(row.termination, row.steps) for row in store.page()] == [("goal_achieved", 3)]


@pytest.mark.parametrize("is_summarised", [False, True])
def test_a_fold_in_progress_does_not_bring_back_a_forgotten_run(
    open_database, store, send, monkeypatch, is_summarised
):
    send(recorded_run("4471"))
    if is_summarised:
        store.refresh()
    with fold_held_up(monkeypatch, open_database().run_checks):
        assert store.remove(Removal("4471", forget=True))
        store.refresh()
    assert store.database.summaries.rows(["4471"]) == {}


def test_list_and_show_agree_whenever_irreversible_tools_is_set(open_database, store, send):
    send(recorded_run("4471"), recorded_run("no tools", results=[]))
    store.refresh()
    for patterns, marked in ((["look*"], ["4471"]), ([], []), (["other"], []), (["lookup"], ["4471"])):
        reader = open_database(irreversible_tools=patterns)
        shown = [
            run.run_id
            for run in reader.find()
            if any(s.kind == "tool" and s.action.irreversible for s in run.steps)
        ]
        assert shown == marked
        assert [row.run_id for row in reader.page() if row.irreversible] == marked
    for patterns, marked in (([], []), (["lookup"], ["4471"]), ([], [])):
        reader = open_database(irreversible_tools=patterns)
        assert [row.run_id for row in reader.page(RunFilter(irreversible=True))] == marked


@sqlite_only
def test_a_plain_list_under_other_settings_folds_only_what_they_could_change(
    open_database, store, send, calls
):
    send(recorded_run("4471"))
    store.refresh()
    assert len(open_database(irreversible_tools=["refund"], abandoned_after=5000).page()) == 1
    assert calls == {"fold 4471": 1}


@sqlite_only
def test_a_run_is_abandoned_only_for_readers_whose_wait_it_has_passed(open_database, send):
    send(recorded_run("4471", reason=None, start=time.time() - 100))
    for seconds, state in ((30, "error"), (900, "running"), (30, "error")):
        assert open_database(abandoned_after=seconds).stats()[0].terminations == {state: 1}


def house_rule(run):
    return False


@sqlite_only
def test_a_check_that_failed_in_another_process_keeps_the_run_until_it_passes(open_database, store, send):
    send(recorded_run("4471"))
    open_database(checks=[house_rule]).run_checks()
    store.set_retention_policy(Policy(keep_successes=0))
    store.label("4471", {"seen": None})
    open_database(prices={"other": {"input": 1, "output": 1}}).run_checks()
    assert prune(store) == {}

    def mended(run):
        return True

    mended.__name__ = house_rule.__name__
    assert prune(open_database(checks=[mended])) == {"4471": "expired"}


@sqlite_only
def test_a_sub_run_that_only_another_reader_gave_up_on_is_not_pruned(open_database, store, send):
    def start_sub_run(t, run):
        t.spans.remove(
            t.run("Ship it", attempt=run.attributes["trajectory.attempt.id"], parent=run, subrun="s")
        )

    send(recorded_run("4471", start=time.time() - 100, steps=start_sub_run))
    store.set_retention_policy(Policy(keep_failures=0, keep_successes=0))
    impatient = open_database(abandoned_after=30)
    impatient.refresh()
    assert prune(store) == {}
    assert prune(impatient) == {"4471": "expired"}


@sqlite_only
def test_an_abandoned_run_is_exported_once_whoever_reads_it(open_database, store, send):
    server = open_database(abandoned_after=30, exporters=[exported := Spoiler()])
    maintenance = Maintenance(server, retention=False)
    maintenance.once()
    send(recorded_run("4471", reason=None, start=time.time() - 100))
    for _ in range(3):
        server.refresh()
        maintenance.once()
        assert [row.termination for row in store.page()] == ["running"]
    maintenance.stop()
    assert [run_id for run_id, _ in exported] == ["4471"]


@sqlite_only
def test_an_idle_server_does_not_undo_a_readers_irreversible_tools(open_database, store, send, calls):
    send(recorded_run("4471"), recorded_run("no tools", results=[]))
    store.run_checks()
    reader = open_database(irreversible_tools=["lookup"])
    assert [row.run_id for row in reader.page(RunFilter(irreversible=True))] == ["4471"]
    store.indexer.refresh_ready(lambda: True)
    assert (calls["fold 4471"], calls["fold no tools"]) == (2, 1)
