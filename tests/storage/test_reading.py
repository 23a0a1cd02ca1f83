"""A stored run reads back whole, by id, by prefix and in a list."""

import time

import pytest

from otel_trajectory.errors import RunNotFound
from otel_trajectory.indexing import worker
from otel_trajectory.ingest.pipeline import fold
from otel_trajectory.model.query import RunFilter
from otel_trajectory.storage.tables import Transaction
from otel_trajectory.store import base as store_module
from support.engines import sqlite_only
from support.sample_spans import recorded_run


def test_an_empty_store_has_no_runs(store):
    assert (store.page(), store.stats(), store.stats("agent"), list(store.find())) == ([], [], [], [])
    for read in (store.get, store.resolve, store.summary, store.verdicts):
        with pytest.raises(RunNotFound):
            read("4471")


def test_a_run_is_the_same_however_its_spans_are_split_and_repeated(store, send):
    spans = recorded_run("4471", results=["one", "two", "three"])
    send(*([span] for span in reversed(spans)), spans[:4], spans, spans)
    assert [store.get("4471")] == fold(spans)
    assert [(row.run_id, row.steps, row.cost_usd) for row in store.page()] == [
        ("4471", 7, pytest.approx(0.014))
    ]


def test_a_repeated_batch_stores_nothing(store, send):
    spans = recorded_run("4471")
    send(spans, spans)
    assert store.chunk_count() == 1


def test_a_summary_follows_its_run(store, send):
    spans = recorded_run("4471", start=time.time())
    send(spans[:3])
    assert [(row.termination, row.steps, row.seconds) for row in store.page()] == [("running", 2, None)]
    send(spans[3:])
    assert [(row.termination, row.steps, row.seconds) for row in store.page()] == [("goal_achieved", 3, 8)]
    assert store.page(RunFilter(termination=("running",))) == []


@sqlite_only
def test_summaries_are_made_again_by_a_release_that_folds_differently(
    open_database, store, send, monkeypatch
):
    send(recorded_run("4471"))
    store.refresh()
    [row] = store.database.summaries.rows(["4471"]).values()
    row.summary.steps = 99
    transaction = Transaction()
    transaction.summaries["4471"] = row
    store.database.commit(transaction)
    assert open_database().page()[0].steps == 99
    monkeypatch.setattr(worker, "FOLD_EDITION", worker.FOLD_EDITION + 1)
    assert open_database().stats()[0].steps == 3


def test_a_silent_run_turns_abandoned_with_no_new_record(open_database, send):
    send(recorded_run("4471", reason=None, start=time.time() - 100))
    assert open_database().summary("4471").termination == "running"
    [row] = open_database(abandoned_after=30).page()
    assert (row.termination, row.cause) == ("error", "abandoned")


def test_a_prefix_names_a_run_only_if_it_is_unique_or_whole(store, send):
    send([span for run_id in ("44", "4471", "4480", "运行-1") for span in recorded_run(run_id)])
    assert [store.resolve(prefix) for prefix in ("44", "447", "运")] == ["44", "4471", "运行-1"]
    assert store.get(4471).run_id == "4471"
    with pytest.raises(RunNotFound, match="44, 4471, 4480"):
        store.resolve("4")
    with pytest.raises(RunNotFound, match="No run"):
        store.resolve("\udcff")


def test_any_text_is_a_run_id(store, send):
    for older, run_id in enumerate(
        ["it's 100% \\ ?", "{p:String} %s", "a/b:c", "pat@example.com", "nul\0here"]
    ):
        send(recorded_run(run_id, start=1.7e9 + older))
        newest = store.page()[0]
        assert store.get(run_id).run_id == store.resolve(run_id) == newest.run_id
        assert len(store.page(after=newest.cursor)) == older


def test_pages_give_each_run_once_newest_first_even_at_equal_times(store, send, monkeypatch):
    monkeypatch.setattr(store_module, "PAGE_SIZE", 2)
    send([span for n in range(7) for span in recorded_run(f"run-{n}", start=1_700_000_000 + n // 3)])
    assert [run.run_id for run in store.find()] == [f"run-{n}" for n in reversed(range(7))]
    assert len(list(store.find(limit=3))) == 3


@sqlite_only
def test_the_latest_label_wins_and_none_removes_one(store, send):
    send(recorded_run("4471"))
    store.label("4471", {"outcome": "pass", "score": 0.5})
    store.label("4471", {"outcome": "fail", "score": None})
    assert store.get("4471").labels == store.summary("4471").labels == {"outcome": "fail"}
    with pytest.raises(RunNotFound):
        store.label("other", {"outcome": "pass"})


def test_a_price_that_one_process_was_given_holds_for_every_reader(open_database, store, send):
    send(recorded_run("4471", model="in-house"))
    assert store.summary("4471").cost_usd is None
    open_database(prices={"in-house": {"input": 1, "output": 10}})
    assert store.summary("4471").cost_usd == store.get("4471").usage.cost_usd == pytest.approx(0.004)
