"""Deleting, forgetting and sampling out a run, and what exporters and workers see of a store."""

import json
import time

import pytest
import zstandard

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.query import RunFilter
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.storage.outbox import SUBSCRIPTION_SECONDS, drop_lapsed_subscribers
from otel_trajectory.storage.tables import TABLES
from otel_trajectory.store import reading
from otel_trajectory.store.removal import Removal
from support.engines import sqlite_only
from support.outcomes import DAY, attempt
from support.sample_spans import framework_run, paused_run, recorded_run, resumed_run
from support.spans import new_id, new_trace
from support.store_files import contents_of


def run_ids(store):
    return [row.run_id for row in store.page()]


def test_a_deleted_run_leaves_nothing_derived_behind(store, send):
    trace = new_trace()
    *children, agent = framework_run(trace, run_id="4471", parent=(request := trace.span(name="GET /")))
    send(children, [agent], [request])
    store.run_checks()
    assert store.remove(Removal("4471"))
    assert (run_ids(store), store.stats("tool"), store.chunk_count()) == ([], [], 0)
    used = {table.name for row_type, table in TABLES.items() if store.database.find(row_type)}
    assert used <= {"meta", "pseudonym_keys", "summary_settings"}
    assert not store.remove(Removal("4471"))


def test_a_run_that_is_removed_while_others_are_being_read_is_not_given(store, send, monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNASKED_SECONDS", 0)
    send(*(recorded_run(run_id) for run_id in "abcd"))
    first, second, third, fourth = run_ids(store)
    runs = store.find()
    assert next(runs).run_id == first
    assert store.remove(Removal(third))
    assert list(runs) == [store.get(second), store.get(fourth)]


def test_a_run_that_is_held_or_has_changed_is_not_removed(store, send):
    send(recorded_run("4471"))
    revision = store.get("4471").revision
    store.hold("4471")
    assert not store.remove(Removal("4471"))
    store.release("4471")
    store.label("4471", {"outcome": "fail"})
    assert not store.remove(Removal("4471", revision))
    assert store.remove(Removal("4471", store.summary("4471").revision))


@sqlite_only
def test_holding_a_run_again_keeps_the_first_reason_and_date(store, send, cli):
    send(recorded_run("4471"))
    store.hold("4471", "Legal case 77")
    [first] = store.holds_on("4471")
    store.hold("4471")
    store.hold("4471", "Legal case 77")
    assert store.holds_on("4471") == [first]
    assert "Legal case 77" in cli("hold", "4471", "--reason", "Audit").stdout
    assert store.holds_on("4471")[0] == first
    [shown] = json.loads(cli("retention", "show", "--json").stdout)["holds"]
    assert [hold["reason"] for hold in (shown, *shown["later"])] == ["Legal case 77", "Audit"]
    store.release("4471")
    assert store.holds_on("4471") == []


def test_a_forgotten_run_stays_forgotten_but_its_id_can_be_used_again(store, send):
    spans, bare = recorded_run("4471"), framework_run(trace := new_trace())
    send(spans[:-2], bare[:-2])
    assert store.remove(Removal("4471", forget=True))
    assert store.remove(Removal(trace.trace_id, forget=True))
    send(spans, bare)
    assert store.chunk_count() == 0
    send(recorded_run("4471", "A new task"))
    assert store.get("4471").goal.task == "A new task"


def test_forgetting_a_run_spares_another_in_its_trace(store, send):
    trace = new_trace()
    gone, kept = framework_run(trace, "Secret", run_id="gone"), framework_run(trace, "Public", run_id="kept")
    send(gone, kept[-1:])
    assert store.remove(Removal("gone", forget=True))
    send(gone[:2], gone[2:], kept[:-1])
    assert [(row.run_id, row.steps) for row in store.page()] == [("kept", 3)]


@sqlite_only
def test_forgetting_a_run_spares_one_without_an_id_in_its_trace(store, send):
    trace = new_trace()
    gone, kept = framework_run(trace, "Secret", run_id="gone"), framework_run(trace, "Public")
    send(gone, kept[:1])
    assert store.remove(Removal("gone", forget=True))
    send(kept[1:])
    assert [(row.run_id, row.steps) for row in store.page()] == [(trace.trace_id, 3)]


def test_a_resume_that_fitted_two_pauses_joins_neither_when_one_is_removed(store, send):
    paused, stranger, resumed = (new_trace(start=1.7e9 + offset) for offset in (0, 100, 200))
    send(paused_run(paused), paused_run(stranger), resumed_run(resumed))
    assert store.remove(Removal(paused.trace_id))
    assert run_ids(store) == [resumed.trace_id, stranger.trace_id]


def test_a_frozen_run_keeps_its_numbers_takes_labels_and_no_content(store, send):
    spans = recorded_run("4471", "Buy marzipan")
    send(spans)
    before = store.stats("tool")
    assert store.remove(Removal("4471", stub=stub_of(store.get("4471"))))
    send(spans)
    assert store.stats("tool") == before
    assert store.page(RunFilter(search="marzipan")) == []
    store.label("4471", {"outcome": "fail"})
    assert (store.get("4471").sampled_out, store.summary("4471").labels) == (True, {"outcome": "fail"})


def test_the_commands_sample_expire_hold_and_forget(store, send, cli):
    send([s for name in ("sampled", "held", "erased") for s in attempt(name, user=f"{name}@example.com")])
    send(attempt("old", "error", age=20 * DAY))
    cli("hold", "held")
    cli("retention", "set", "--keep-failures", "10d", "--sample-successes", "0", "--grace", "0", "--yes")
    cli("prune")
    cli("forget", "--value", "erased@example.com", "--yes")
    assert {row.run_id: row.sampled_out for row in store.page()} == {"sampled": True, "held": False}


def test_scrubbing_leaves_nothing_of_a_deleted_run_in_any_file(store, send):
    def on_disk(text):
        # ClickHouse compresses its columns, but a short text that does not repeat itself stands as it is.
        return any(text in content for content in contents_of(store.settings.store.rpartition("://")[2]))

    for number in range(10):
        task = "QzXv-gone-JwKp" if number == 7 else "BfHy-kept-MdLr"
        send(recorded_run(f"run-{number}", task, results=[new_id(1000)]))
        store.refresh()
    body = store.database.chunks_of_runs(["run-7"])["run-7"][0].body
    assert b"QzXv-gone" in zstandard.decompress(body)
    assert on_disk(b"QzXv-gone")
    assert on_disk(body[200:240])
    assert store.remove(Removal("run-7", forget=True))
    store.scrub()
    assert [on_disk(text) for text in (b"QzXv-gone", body[200:240], b"BfHy-kept")] == [False, False, True]
    assert len(run_ids(store)) == 9
    with pytest.raises(RunNotFound):
        store.get("run-7")


def test_an_exporter_hears_of_each_ending_change_and_erasure_until_it_settles_them(
    open_database, store, send
):
    def news():
        store.refresh()
        return open_database().outbox("file").due(10)

    store.outbox("file").subscribe()
    spans = recorded_run("4471", start=time.time())
    send(spans[:-1])
    assert news() == []
    send(spans[-1:])
    [ended] = news()
    store.label("4471", {"outcome": "fail"})
    store.refresh()
    store.outbox("file").acknowledge(ended)
    [labelled] = news()
    store.outbox("file").acknowledge(labelled)
    send(spans)
    store.run_checks()
    assert news() == []
    store.remove(Removal("4471", forget=True))
    assert [(due.run_id, due.forgotten) for due in news()] == [("4471", True)]


@sqlite_only
def test_news_is_not_kept_for_ever_for_an_exporter_that_has_gone(store, send, caplog):
    store.outbox("file").subscribe()
    send(recorded_run("4471"))
    store.refresh()
    drop_lapsed_subscribers(store.database, time.time() + SUBSCRIPTION_SECONDS - 60)
    assert len(store.outbox("file").due(10)) == 1
    drop_lapsed_subscribers(store.database, time.time() + SUBSCRIPTION_SECONDS + 60)
    send(recorded_run("4472"))
    store.refresh()
    assert (store.outbox("file").due(10), "missed 1 updates" in caplog.text) == ([], True)


def test_one_worker_at_a_time_has_a_lease(open_database, store):
    other = open_database()
    with store.lease("prune") as first, other.lease("prune") as second, other.lease("export a/b") as third:
        assert (first, second, third) == (True, False, True)
    with other.lease("prune") as later:
        assert later
