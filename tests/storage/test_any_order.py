"""Whatever is done to a store, in whatever order, it holds what the fold in memory gives."""

import json
from random import Random

import pytest

from otel_trajectory import semconv
from otel_trajectory.ingest.pipeline import Pipeline, fold
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.storage.tables import Tombstone
from otel_trajectory.store.removal import Removal
from support.engines import sqlite_only
from support.sample_spans import framework_run, paused_run, recorded_run, resumed_run
from support.spans import new_trace


def traffic(random):
    """Runs with and without ids: alone, sharing a trace, linked, retried, and paused and resumed."""
    starts = iter(range(1_700_000_000, 1_800_000_000, 100))
    spans = []
    for number in range(6):
        trace = new_trace(start=next(starts))
        match random.choice(["recorded", "shared", "linked", "paused"]):
            case "recorded":
                for reason in random.choice([[None, "goal_achieved"], ["error"]]):
                    spans += recorded_run(f"run-{number}", reason=reason, start=next(starts))
            case "shared":
                request = trace.span(name="GET /")
                for name in random.sample([f"a-{number}", f"b-{number}", None], 2):
                    system = {
                        semconv.SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": str(name)}])
                    }
                    framework_run(trace, parent=request, run_id=name, results=["1", "2"], more=system)
                trace.end(request)
            case "linked":
                framework_run(trace, "Ship it", links=random.sample(spans, min(len(spans), 1)))
            case "paused":
                order = random.choice("AB")
                paused_run(trace, order, run_id=random.choice([None, None, f"paused-{number}"]))
                spans += resumed_run(new_trace(start=next(starts)), order)
        spans += trace.spans
    return spans


def deliver(random, store, spans):
    pipelines = [Pipeline(store), Pipeline(store)]
    waiting = spans + random.sample(spans, len(spans) // 5)
    if random.random() < 0.5:
        random.shuffle(waiting)
    else:  # side by side, each conversation in its own order
        waiting.sort(key=lambda span: len(span.attributes.get(semconv.INPUT_MESSAGES, "")))
    while waiting:
        size = random.randint(1, 12)
        batch, waiting = waiting[:size], waiting[size:]
        random.choice(pipelines).ingest(Batch(batch))
        if random.random() < 0.4:
            store.refresh()


def assert_holds(store, expected):
    assert {run.run_id: run for run in store.find()} == expected
    rows = {row.run_id: (row.steps, row.revision) for row in store.summaries()}
    assert rows == {run.run_id: (len(list(run.walk())), run.revision) for run in expected.values()}
    cost = sum(run.usage.cost_usd or 0 for run in expected.values())
    assert sum(row.cost_usd or 0 for row in store.stats("agent")) == pytest.approx(cost)


@pytest.mark.parametrize(
    ("open_database", "seed"), [("sqlite", 0), ("sqlite", 1), ("clickhouse", 1)], indirect=["open_database"]
)
def test_runs_are_neither_lost_nor_doubled_nor_brought_back(store, seed):
    random = Random(seed)
    spans = traffic(random)
    expected = {run.run_id: run for run in fold(spans)}
    deliver(random, store, spans)
    assert_holds(store, expected)

    for run_id in sorted(expected):
        fate = random.choice(["kept", "kept", "sampled out", "forgotten", "sampled out and forgotten"])
        if "sampled out" in fate:
            assert store.remove(Removal(run_id, stub=stub_of(store.get(run_id))))
            expected[run_id] = stub_of(expected[run_id]).model_copy(
                update={"revision": expected[run_id].revision + 1}
            )
        if "forgotten" in fate:
            assert store.remove(Removal(run_id, forget=True))
            del expected[run_id]
    deliver(random, store, spans)
    assert_holds(store, expected)


def test_a_label_and_a_hold_follow_a_run_that_learns_its_id(store, send):
    *children, agent = framework_run(trace := new_trace(), run_id="4471")
    send(children)
    store.label(trace.trace_id, {"outcome": "fail"})
    store.hold(trace.trace_id)
    send([agent])
    assert [(row.run_id, row.labels, row.held) for row in store.page()] == [
        ("4471", {"outcome": "fail"}, True)
    ]
    store.release("4471")
    assert store.remove(Removal("4471", forget=True))
    assert (store.chunk_count(), store.holds()) == (0, [])


@sqlite_only
def test_a_label_and_a_hold_follow_a_resume_into_its_run_and_out_again(store, send):
    paused, stranger, resumed = (new_trace(start=1.7e9 + offset) for offset in (0, 100, 200))
    send(resumed_run(resumed))
    store.label(resumed.trace_id, {"outcome": "fail"})
    store.hold(resumed.trace_id)
    labelled_and_held = RunFilter(label={"outcome": "fail"}, held=True)
    send(paused_run(paused))
    assert [row.run_id for row in store.page(labelled_and_held)] == [paused.trace_id]
    send(paused_run(stranger))
    assert [row.run_id for row in store.page(labelled_and_held)] == [resumed.trace_id]


def test_a_forgotten_run_is_not_brought_back_by_the_span_that_would_have_named_it(store, send):
    *children, agent = framework_run(trace := new_trace(), run_id="4471")
    send(children)
    assert store.remove(Removal(trace.trace_id, forget=True))
    send([agent])
    assert store.chunk_count() == 0


def test_later_work_in_the_trace_of_a_sampled_out_run_is_kept_and_its_bars_expire_with_it(store, send):
    send(first := framework_run(trace := new_trace(), run_id="first"))
    assert store.remove(Removal("first", stub=stub_of(store.get("first"))))
    trace.span(name="a pause")
    *children, agent = second = framework_run(trace, "Another task", run_id="second")
    send(first + children, [agent])
    assert [store.get("second")] == fold(second)
    assert store.remove(Removal("first"))
    assert store.database.find(Tombstone) == []


def test_a_new_attempt_does_not_build_on_the_barred_one_in_its_batch(store, send):
    send(crashed := recorded_run("4471", reason=None, start=1.7e9))
    assert store.remove(Removal("4471", forget=True))
    again = recorded_run("4471", start=1.8e9)
    send(crashed + again)
    assert [store.get("4471")] == fold(again)
