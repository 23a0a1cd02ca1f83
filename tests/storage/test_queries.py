"""Filters and statistics give the same answers on every engine."""

import sys

import pytest

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import RunFilter
from support.engines import sqlite_only
from support.sample_spans import recorded_run

DAY = 86_400
JANUARY_1 = 1_767_225_600
LONG = "x" * 5000


@pytest.fixture
def runs(store, send):
    send(
        recorded_run("a", "Refund the ÉCLAIR", start=JANUARY_1, attributes={"tenant": "acme", "tier": 2})
        + recorded_run(
            "b", "退款订单", start=JANUARY_1 + 60, reason="error", attributes={"tenant": "o'neil?"}
        )
        + recorded_run("c", start=JANUARY_1 + DAY, agent="buyer", tool="order", results=['say "hi"'] * 3)
        + recorded_run(
            "d", start=JANUARY_1 + 2 * DAY, agent=None, model="in-house", attributes={"note": LONG}
        )
        + recorded_run("e", "Write to pat@example.com", start=JANUARY_1 + 3 * DAY, reason="interrupted")
        + recorded_run(
            "e", "Write to pat@example.com", start=JANUARY_1 + 4 * DAY, attributes={"user": "pat@example.com"}
        )
    )
    store.label("c", {"outcome": "fail"})
    store.hold("b", "under review")
    return store


FILTERS = [
    ({}, "edcba"),
    ({"termination": "error"}, "b"),
    ({"termination": "error,goal_achieved", "agent": "clerk"}, "eba"),
    ({"agent": "Clerk"}, ""),
    ({"model": "in-house"}, "d"),
    ({"tool": "order", "agent": "buyer"}, "c"),
    ({"since": "2026-01-02", "until": "2026-01-04"}, "dc"),
    ({"since": "2026-01-01T01:00:30+01:00", "until": "2026-01-02"}, "b"),
    ({"where": ["tenant=acme", "tier=2"]}, "a"),
    ({"where": {"tier": 2}}, "a"),
    ({"where": ["tenant=o'neil?"]}, "b"),
    ({"where": ["user=pat@example.com"]}, "e"),
    ({"where": [f"note={LONG}"]}, "d"),
    ({"where": [f"note={LONG}y"]}, ""),
    ({"label": "outcome=fail"}, "c"),
    ({"min_cost": 0.01}, "ec"),
    ({"min_steps": 7}, "c"),
    ({"min_seconds": DAY}, "e"),
    ({"resumed": True}, "e"),
    ({"resumed": False, "held": False, "retried": False}, "dca"),
    ({"held": True}, "b"),
    ({"replays": True}, ""),
    ({"failure": "any"}, "cb"),
    ({"search": "éclair"}, "a"),
    ({"search": "订单"}, "b"),
    ({"search": '"hi"'}, "c"),
    ({"search": "pat@example.com"}, "e"),
    ({"search": "%"}, ""),
    ({"search": "tool"}, ""),
    ({"search": "éclair  refund "}, "a"),
    ({"search": '"refund éclair"'}, ""),
    ({"agent": ["buyer", "clerk"], "until": "2026-01-03"}, "cba"),
    ({"where": ["tenant = acme", "tenant=o'neil?"]}, "ba"),
    ({"tool": ["order", "lookup"]}, ""),
    ({"without": ["tenant", "agent"]}, "d"),
    ({"without": "label.outcome", "agent": "clerk"}, "eba"),
    ({"since": "2026-01-01", "until": "2026-01-01"}, "ba"),
    ({"min_cost": "$0.01", "min_seconds": "2m"}, "e"),
    ({"failed": True}, "cb"),
    ({"succeeded": "true"}, "eda"),
    ({"reviewed": True, "judged": True}, "c"),
    ({"unpriced": True}, "d"),
]


def test_filters_choose_the_same_runs_in_lists_and_totals(runs):
    for given, expected in FILTERS:
        chosen = RunFilter.parse(given)
        assert "".join(row.run_id for row in runs.page(chosen)) == expected, given
        assert sum(row.runs for row in runs.stats(None, chosen)) == len(expected), given


def test_totals_leave_unknown_costs_out_and_say_so(runs):
    [total] = runs.stats()
    assert (total.runs, total.successes, total.unpriced_runs) == (5, 3, 1)
    assert total.terminations == {"goal_achieved": 4, "error": 1}
    assert (total.cost_usd, total.cost_per_run, total.cost_per_success) == (0.035, 0.007, 0.011666667)
    assert (total.input_tokens, total.output_tokens, total.steps) == (12_000, 1_200, 20)


def test_groups_account_for_every_run(runs):
    def grouped(by):
        return [(row.group, row.runs, row.cost_usd) for row in runs.stats(by)]

    assert grouped("agent") == [("clerk", 3, 0.021), ("buyer", 1, 0.014), (None, 1, None)]
    assert grouped("tenant") == [(None, 3, 0.0245), ("acme", 1, 0.007), ("o'neil?", 1, 0.0035)]
    assert grouped("label.outcome") == [(None, 4, 0.021), ("fail", 1, 0.014)]
    assert [row[:2] for row in grouped("day")] == [
        ("2026-01-01", 2),
        *((f"2026-01-0{n}", 1) for n in (2, 3, 4)),
    ]


def test_models_and_tools_have_totals_of_their_own(runs):
    assert [(r.group, r.calls, r.own_cost_usd) for r in runs.stats("model")] == [
        ("gpt-4o", 10, 0.035),
        ("in-house", 2, None),
    ]
    assert [(r.group, r.runs, r.calls, r.failed_calls) for r in runs.stats("tool")] == [
        ("lookup", 4, 5, 0),
        ("order", 1, 3, 0),
    ]


def test_failure_classes_are_ranked_by_cost_and_lead_to_their_runs(runs):
    classes = runs.stats("failure")
    assert [row.examples for row in classes] == [("c",), ("b",)]
    assert [row.run_id for row in runs.page(RunFilter(failure=classes[1].group))] == ["b"]


def test_verdicts_cached_under_other_checks_are_not_trusted(runs, open_database):
    def never_buys(trajectory):
        return trajectory.agent != "buyer"

    wanted = RunFilter(failed_check="never_buys")
    runs.run_checks()
    with pytest.raises(TrajectoryError, match="no check 'never_buys'"):
        runs.page(wanted)
    assert [row.run_id for row in open_database(checks=[never_buys]).page(wanted)] == ["c"]


@sqlite_only
def test_verdicts_are_not_trusted_once_a_check_is_edited(runs, open_database, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    failed = []
    for banned in ("buyer", "no one"):
        (tmp_path / "edited.py").write_text(
            f"BANNED = {banned!r}\ndef mine(run): return run.agent != BANNED\n"
        )
        store = open_database(checks=["edited:mine"])
        failed.append([row.run_id for row in store.page(RunFilter(failed_check="mine"))])
        del sys.modules["edited"]
    assert failed == [["c"], []]


@pytest.mark.parametrize(("count", "median", "high"), [(1, 1, 1), (2, 1, 2), (20, 10, 19), (21, 11, 20)])
def test_percentiles_are_nearest_rank(store, send, count, median, high):
    send([span for n in range(1, count + 1) for span in recorded_run(f"run-{n}", results=["ok"] * n)])
    [total] = store.stats()
    assert (total.p50_seconds, total.p95_seconds) == (4 * median + 4, 4 * high + 4)


@pytest.mark.parametrize(
    "given",
    [
        {"since": "soon"},
        {"since": "999999999y"},
        {"where": ["tenant"]},
        {"colour": "red"},
        {"min_steps": "9" * 400},
        {"min_cost": "nan"},
        {"failed": "perhaps"},
        {"agent": "\udcff"},
    ],
)
def test_a_bad_filter_is_a_clear_mistake(given):
    with pytest.raises(TrajectoryError):
        RunFilter.parse(given)
