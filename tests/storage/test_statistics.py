"""Totals say what happened, on every engine."""

import math
from collections import Counter
from itertools import permutations
from random import Random

import pytest

from otel_trajectory import semconv
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Judgement
from otel_trajectory.rendering.listing import stats_table
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.settings import Price
from otel_trajectory.storage.sqlite import percentiles
from otel_trajectory.store.copy import copy_store
from otel_trajectory.store.database import open_store
from otel_trajectory.store.removal import Removal
from support.sample_spans import recorded_run

HOUR = 3600
JANUARY_1 = 1_767_225_600


def ids(store, **filters):
    return "".join(sorted(row.run_id for row in store.page(RunFilter.parse(filters))))


def judgement(store, run_id, verdict):
    return Judgement(judge="task_done", model="m", verdict=verdict, content=content_digest(store.get(run_id)))


def test_a_run_that_fails_a_check_a_judge_or_a_label_is_no_success(open_database, send):
    send(*(recorded_run(run_id) for run_id in "abcdef"), recorded_run("g", reason="unknown"))
    store = open_database(checks=[lambda run: run.run_id not in "ab"])
    store.label("b", {"outcome": "pass"})
    store.label("g", {"outcome": "pass"})
    store.label("c", {"thumbs": "down"})
    store.annotate("d", judgement(store, "d", "fail"))
    store.annotate("e", judgement(store, "e", "pass"))
    assert store.summary("a").failed is None

    [total] = store.stats()

    assert (total.successes, total.failures, total.judged) == (4, 3, 6)
    assert (ids(store, failed=True), ids(store, succeeded=True)) == ("acd", "befg")
    assert (ids(store, judged=False), ids(store, reviewed=True)) == ("f", "bg")
    row = store.summary("d")
    assert (row.verdicts["task_done"], row.judges) == ("fail", ("task_done",))


def test_costs_with_an_unknown_part_are_marked_lower_bounds(open_database, send):
    def calls(*models):
        return lambda t, run: [t.model(run, model=model, tokens=(1_000_000, 0)) for model in models]

    store = open_database(prices={"dollar": Price(1, 0)})
    send(
        recorded_run("a", steps=calls("dollar")),
        recorded_run("b", steps=calls(*["dollar"] * 3), reason="error"),
        recorded_run("c", steps=calls("in-house")),
        recorded_run("d", steps=calls("dollar", "dollar", "in-house")),
    )
    [total] = store.stats()
    assert (total.cost_per_run, total.cost_per_success, total.cost_partial) == (1.5, 2.0, True)
    assert "≥$6.00   ≥$1.50       ≥$2.00" in stats_table([], [total])


def test_a_tool_has_the_times_and_exit_codes_of_its_own_calls(store, send):
    def steps(t, run):
        for seconds, code in ((0.006, 0), (0.007, 2), (0.5, 1)):
            call = t.tool(run, "shell", {"seconds": seconds}, {"exit_code": code, "stdout": ""})
            call.end = call.start + round(seconds * 1e9)
        t.tool(run, "lookup", {}, "found")

    send(recorded_run("a", steps=steps), recorded_run("b", steps=steps, agent="buyer"))
    rows = {row.group: row for row in store.stats("tool")}
    assert (rows["shell"].call_p50_seconds, rows["shell"].call_p95_seconds) == (0.007, 0.5)
    assert (rows["shell"].nonzero_exits, rows["lookup"].nonzero_exits) == (4, None)
    by_both = {row.groups: row for row in store.stats(["agent", "tool"])}
    assert (by_both["buyer", "shell"].calls, by_both["buyer", "shell"].call_p50_seconds) == (3, 0.007)


def test_any_two_groupings_combine(store, send):
    runs = {
        "a": {"agent": "clerk", "tenant": "acme", "tool": "lookup", "hour": "2026-01-01T00:00Z"},
        "b": {"agent": "clerk", "tenant": None, "tool": "order", "hour": "2026-01-01T01:00Z"},
        "c": {"agent": None, "tenant": "acme", "tool": "order", "hour": "2026-01-01T01:00Z"},
        "d": {"agent": None, "tenant": None, "tool": "order", "hour": "2026-01-01T01:00Z"},
    }
    for run_id, run in runs.items():
        attributes, start = (
            {"tenant": run["tenant"]} if run["tenant"] else {},
            JANUARY_1 + HOUR * (run_id > "a"),
        )
        send(recorded_run(run_id, agent=run["agent"], tool=run["tool"], attributes=attributes, start=start))
    for by in permutations(runs["a"], 2):
        expected = Counter(tuple(run[name] for name in by) for run in runs.values())
        assert {row.groups: row.runs for row in store.stats(by)} == expected, by
    assert [row.group for row in store.stats(["day", "agent", "tenant"])] == [
        f"2026-01-01 / {agent} / {tenant}" for agent in ("(none)", "clerk") for tenant in ("(none)", "acme")
    ]


def test_every_authors_label_counts_in_filters_groups_and_means(store, send):
    send(recorded_run("a"), recorded_run("b"), recorded_run("c", agent=None), recorded_run("d"))
    store.label("a", {"score": 0.2, "outcome": "fail"}, by="ana")
    store.label("a", {"score": 0.8, "outcome": "pass"}, by="bo")
    store.label("b", {"score": 1, "wait": "<5"})
    store.label("c", {"score": 0.4, "flag": True})

    assert (ids(store, label="outcome=fail"), ids(store, label=["outcome=fail", "outcome=pass"])) == (
        "a",
        "a",
    )
    assert (ids(store, label="score<0.5"), ids(store, label="score >= 0.8")) == ("ac", "ab")
    assert (ids(store, label=["score>0.3", "score<0.5"]), ids(store, label={"wait": "<5"})) == ("c", "b")
    assert {row.group: row.runs for row in store.stats("label.outcome")} == {"pass": 1, "fail": 1, None: 3}
    assert store.stats()[0].label_means == {"score": pytest.approx(1.9 / 3)}
    assert [row.label_means for row in store.stats("agent")] == [{"score": 0.75}, {"score": 0.4}]


def test_a_reused_id_shows_its_tasks_and_their_failures(store, send):
    for number, reason in enumerate(["error", "goal_achieved", "error", "goal_achieved"]):
        send(recorded_run("None", f"Task {number}", reason=reason, start=JANUARY_1 + HOUR * number))
    [total] = store.stats()
    assert (total.runs, total.successes, total.tasks, total.failed_tasks) == (1, 0, 4, 2)
    assert "FAILED TASKS" in stats_table([], [total])


def test_releases_prompts_and_tool_lists_are_filters_and_groupings(store, send, tmp_path):
    def run(run_id, release, prompt, tools):
        goal = {
            semconv.RELEASE: release,
            semconv.SYSTEM_INSTRUCTIONS: prompt,
            semconv.TOOL_DEFINITIONS: tools,
        }
        return recorded_run(run_id, goal=goal)

    send(
        run("a", "v1", "It is 2026-01-01T09:00Z. Refund up to $50.", '[{"name": "pay"}, {"name": "look"}]'),
        run("b", "v1", "It is 2026-01-02T10:30Z. Refund up to $50.", '[{"name": "look"}, {"name": "pay"}]'),
        run("c", "v2", "It is 2026-01-02T10:30Z. Refund up to $500.", '[{"name": "pay"}]'),
    )
    for name in ("release", "prompt", "tools"):
        assert [ids(store, **{name: row.group}) for row in store.stats(name)] == ["ab", "c"], name

    assert store.remove(Removal("a", stub=stub_of(store.get("a")))) == ["a"]
    with open_store(tmp_path / "copy") as copy:
        list(copy_store(store, copy))
        for each in (store, copy):
            assert [[row.runs for row in each.stats(name)] for name in ("prompt", "tools")] == [[2, 1]] * 2


def test_a_failure_class_has_a_trend_over_the_time_of_all_runs(store, send):
    for hour, reason in ((0, "goal_achieved"), (6, "error"), (11, "error"), (12, "error")):
        send(recorded_run(f"run-{hour}", reason=reason, start=JANUARY_1 + hour * HOUR))
    [row] = store.stats("failure")
    assert row.trend == (0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1)
    assert "·····█····██" in stats_table(["failure"], [row])


@pytest.mark.parametrize("margin", [percentiles._SAMPLE_MARGIN, 0])
@pytest.mark.parametrize("count", [1, 2, 19, 20, 21, 4001, 30_000, 40_000, 40_001, 90_000])
def test_percentiles_are_the_nearest_ranks_also_where_a_sample_misleads(count, margin, monkeypatch):
    monkeypatch.setattr(percentiles, "_SAMPLE_MARGIN", margin)
    random = Random(count)
    varied = [random.randrange(10**6) for _ in range(count)]
    for durations in (varied, [7] * count, [each * (place % 8 > 0) for place, each in enumerate(varied)]):
        expected = tuple(sorted(durations)[math.ceil(count * share / 100) - 1] for share in (50, 95))
        assert percentiles.median_and_p95(",".join(map(str, durations))) == expected
