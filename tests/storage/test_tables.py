"""The tables of SQL say what the trajectories say, on both engines, and keep nothing of a removed run."""

import json

import pytest

from otel_trajectory import sql, table
from otel_trajectory.analysis.tables import TABLE_COLUMNS
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.indexing import runs as indexed_runs
from otel_trajectory.model.tables import TableQuery
from otel_trajectory.model.trajectory import Judgement, Quotation
from otel_trajectory.store import tables
from otel_trajectory.store.removal import Removal
from support.sample_spans import HOUR_AGO, recorded_run, tool_run

STORED = [name for name, column in TABLE_COLUMNS["steps"].items() if column.needs != "content"]


def rows(store, query, **filters):
    return [tuple(row.values()) for row in sql(query, store=store, **filters).to_pylist()]


def delegating(t, run):
    t.model(run, "I will ask.")
    call = t.tool(run, "ask_helper", {"about": "stock"}, "None left.", lasts=10)
    helper = t.agent(call, "helper")
    t.tool(helper, "count", {"shelf": 3}, None, raises=("TimeoutError", "x" * 300), lasts=2)
    t.model(helper, "None left.")
    t.end(helper)


@pytest.fixture
def folds(monkeypatch):
    folded, fold = [], indexed_runs.fold_run
    monkeypatch.setattr(indexed_runs, "fold_run", lambda id_, *rest: folded.append(id_) or fold(id_, *rest))
    return folded


def test_steps_are_numbered_as_they_are_shown_and_total_to_their_run(store, send):
    send(recorded_run("a", steps=delegating, attributes={"tenant": "acme", "tier": 2}))
    assert rows(store, "SELECT number, kind, name, agent, status FROM steps ORDER BY position") == [
        ("1", "model", "gpt-4o", "clerk", "ok"),
        ("2", "delegation", "helper", "clerk", "ok"),
        ("2.1", "tool", "count", "helper", "failed"),
        ("2.2", "model", "gpt-4o", "helper", "ok"),
    ]
    failed = "SELECT seconds, error_type, len(error), len(full_error), arguments->>'shelf' FROM steps"
    assert rows(store, f"{failed} WHERE status = 'failed'") == [(2, "TimeoutError", 200, 300, "3")]
    [(count, tokens, cost)] = rows(store, "SELECT count(*), sum(input_tokens), sum(cost_usd) FROM steps")
    assert rows(store, "SELECT steps, input_tokens, cost_usd, attributes['tier'] FROM runs") == [
        (count, tokens, pytest.approx(cost), "2")
    ]
    assert (tokens, type(tokens)) == (200, int)
    assert table("steps", store=store).select(STORED) == table("steps", STORED, store=store)


def test_verdicts_labels_and_failures_follow_each_change(store, send):
    send(recorded_run("good"), recorded_run("bad", reason="error"))
    assert rows(store, "SELECT run_id FROM runs WHERE failed") == [("bad",)]
    assert set(rows(store, "SELECT run_id, name, verdict FROM verdicts")) == {
        (each.run_id, each.check, each.verdict) for id_ in ("good", "bad") for each in store.verdicts(id_)
    }
    store.label("good", {"score": 0.25}, good=False, by="user-81", comment="Slow", step=2)
    store.label("good", {"score": "high"}, by="user-7")
    evidence = [Quotation(step=store.get("good").steps[1].id, quote="17")]
    store.annotate("good", judgement_of(store.get("good"), evidence))
    assert rows(
        store, "SELECT value, number, good, author, comment, step FROM labels ORDER BY labelled_at"
    ) == [
        ("0.25", 0.25, False, "user-81", "Slow", "2"),
        ("high", None, None, "user-7", None, None),
    ]
    assert rows(store, "SELECT name, verdict, reason, steps FROM verdicts WHERE model = 'small'") == [
        ("task_done", "fail", "Wrong shelf.", ["2"])
    ]
    assert rows(store, "SELECT count(*) FROM runs WHERE failed AND answer = 'Done.'") == [(1,)]


def judgement_of(run, evidence):
    return Judgement(
        judge="task_done",
        model="small",
        verdict="fail",
        reason="Wrong shelf.",
        evidence=evidence,
        content=content_digest(run),
    )


def test_a_run_is_folded_only_for_its_content(store, send, folds):
    send(*(tool_run(f"run-{calls}", calls, returned=f"found {calls}") for calls in (1, 2, 3)))
    store.run_checks()
    folds.clear()
    joined = (
        "SELECT count(*) FROM steps JOIN runs USING (run_id) WHERE run_id IN (SELECT run_id FROM verdicts)"
    )
    assert (rows(store, joined), folds) == ([(6,)], [])
    assert rows(store, "SELECT result FROM steps WHERE position = 3") == [(json.dumps("found 3"),)]
    assert folds == ["run-3"]
    assert rows(store, """SELECT run_id FROM steps WHERE position = 2 AND result = '"found 2"'""") == [
        ("run-2",)
    ]


@pytest.mark.parametrize("limit", ["RUNS_PER_PAGE", "_VALUES_PER_PAGE"])
def test_pages_lose_and_repeat_no_row_under_any_filter(store, send, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 11)
    runs = (
        tool_run(f"run-{n}", 2, returned="rare" if n % 11 == 0 else "usual", start=HOUR_AGO + n // 4)
        for n in range(23)
    )
    send([span for spans in runs for span in spans])
    counts = "SELECT count(*), count(DISTINCT (run_id, number)) FROM steps"
    assert store.table_page(TableQuery("steps", ("number",))).next
    assert rows(store, counts) == rows(store, f"{counts} WHERE result LIKE '%a%'") == [(46, 46)]
    assert rows(store, counts, search="rare") == [(6, 6)]
    assert rows(store, counts, agent="nobody") == [(0, 0)]


def test_a_forgotten_run_is_in_no_table(store, send):
    send(recorded_run("kept"), recorded_run("gone"))
    store.label("gone", {"note": "private"})
    every = " UNION ".join(f"SELECT run_id FROM {name}" for name in TABLE_COLUMNS)
    assert sorted(rows(store, every)) == [("gone",), ("kept",)]
    store.remove(Removal("gone", forget=True))
    assert rows(store, every) == [("kept",)]


def test_a_count_too_large_for_a_column_is_null_and_blocks_nothing(store, send):
    send(recorded_run("huge", steps=lambda t, run: t.model(run, "Hi.", tokens=(10**30, 5))))
    assert rows(store, "SELECT s.input_tokens, r.input_tokens, s.output_tokens FROM steps s, runs r") == [
        (None, None, 5)
    ]


def test_a_wrong_name_is_answered_with_the_right_ones(store):
    with pytest.raises(TrajectoryError, match="There are runs, steps"):
        table("spans", store=store)
    with pytest.raises(TrajectoryError, match="no column 'time'"):
        table("steps", ["time"], store=store)
