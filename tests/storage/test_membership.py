"""Spans without a run id end up in the right run, in whatever order and batches they arrive."""

import time
from random import Random

import pytest

from otel_trajectory import semconv
from otel_trajectory.folding.membership import by_run
from otel_trajectory.indexing.membership import SKELETON_SECONDS, expire_skeletons
from otel_trajectory.model.record import Record
from otel_trajectory.storage.chunks import unpack
from support.engines import sqlite_only
from support.sample_spans import framework_run, paused_run, recorded_run, resumed_run
from support.spans import new_trace


def steps_by_run(store):
    return {row.run_id: row.steps for row in store.page()}


def test_children_move_to_their_ancestors_run_when_it_arrives(store, send):
    trace = new_trace()
    *children, agent = framework_run(trace, run_id="4471")
    send(children)
    assert steps_by_run(store) == {trace.trace_id: 3}
    send([agent])
    assert steps_by_run(store) == {"4471": 3}


@sqlite_only
def test_a_start_span_stands_in_for_a_parent_that_was_killed(store, send):
    trace = new_trace()
    *children, killed = framework_run(trace)
    start = {semconv.KIND: semconv.KIND_START, semconv.RUN_ID: "4471", semconv.TASK: "Check the stock"}
    send(children, [trace.span(killed, start)])
    assert steps_by_run(store) == {"4471": 3}


@sqlite_only
def test_infrastructure_between_a_run_and_its_steps_keeps_them_together(store, send):
    parent = recorded_run("4471", results=[])
    trace = new_trace()
    server = trace.span(parent[-1], name="POST /ask")
    tool = trace.tool(server, "search", {}, "nothing")
    send([tool], parent, [server])
    assert steps_by_run(store) == {"4471": 2}


def test_a_trace_follows_its_roots_link_to_a_run_that_arrives_later(store, send):
    parent = recorded_run("4471")
    worker = new_trace()
    send(framework_run(worker, "Ship it", links=[parent[2]]))
    assert steps_by_run(store) == {worker.trace_id: 3}
    send(parent)
    assert list(steps_by_run(store)) == ["4471"]
    assert worker.trace_id in {step.trace_id for step in store.get("4471").walk()}


@sqlite_only
def test_links_to_infrastructure_or_to_several_runs_join_nothing(store, send):
    queued = new_trace().span(name="send to queue")
    first, second = recorded_run("first"), recorded_run("second")
    traces = [new_trace() for _ in range(3)]
    links = [[queued], [queued], [first[-1], second[-1]]]
    send(
        [queued, *first, *second],
        *(framework_run(t, links=some) for t, some in zip(traces, links, strict=True)),
    )
    assert set(steps_by_run(store)) == {"first", "second", *(trace.trace_id for trace in traces)}


@pytest.mark.parametrize(("caller", "callee"), [("a", "b"), ("b", "a")])
def test_a_link_counts_only_once_its_span_has_come_whichever_trace_id_is_lower(caller, callee):
    child, root = Record("tool", caller, "2", "1"), Record("agent", callee, "3", links=((caller, "1"),))
    assert by_run([child, root], {}) == {caller: [child], callee: [root]}
    assert list(by_run([child, root, Record("agent", caller, "1")], {})) == [caller]


def linked_traces(random):
    """Trees whose roots link to any spans of earlier trees, and of which a few spans name a run."""
    records = []
    for _ in range(6):
        trace_id, tree = random.randbytes(16).hex(), []
        targets = random.sample(records, min(len(records), random.choice([0, 1, 1, 1, 2])))
        for _ in range(random.randint(1, 6)):
            record = Record(random.choice(["skeleton", "group"]), trace_id, random.randbytes(8).hex())
            record.run_id = random.choice(["a", "b", *[None] * 10])
            if tree:
                record.parent_id = random.choice(tree).span_id
            else:
                record.links = tuple((target.trace_id, target.span_id) for target in targets)
            tree.append(record)
        records += tree
    return records


@pytest.mark.parametrize(
    ("open_database", "seed"),
    [*(("sqlite", seed) for seed in range(12)), ("clickhouse", 0)],
    indirect=["open_database"],
)
def test_after_each_batch_every_span_is_where_the_rule_puts_it(store, seed):
    random, stored = Random(seed), []
    random.shuffle(waiting := linked_traces(random))
    while waiting:
        store.append(batch := waiting[: random.randint(1, 3)])
        stored, waiting = stored + batch, waiting[len(batch) :]
        store.indexer.settle_membership()
        expected = {run_id: {r.span_id for r in some} for run_id, some in by_run(stored, {}).items()}
        found = {run_id: {r.span_id for r in unpack(some)} for run_id, some in store.chunks(expected)}
        assert found == expected


def test_a_resume_joins_its_pause_only_while_the_match_is_unique(store, send):
    paused, stranger, resumed = (new_trace(start=1.7e9 + offset) for offset in (0, 100, 200))
    send(resumed_run(resumed), paused_run(paused))
    assert len(store.get(paused.trace_id).attempts) == 2
    assert list(steps_by_run(store)) == [paused.trace_id]
    send(paused_run(stranger))
    assert set(steps_by_run(store)) == {paused.trace_id, stranger.trace_id, resumed.trace_id}


def test_infrastructure_is_no_run_and_expires_unless_a_run_is_in_its_trace(store, send):
    alone, around = new_trace(), new_trace()
    alone.span(alone.span(name="GET /health"), name="SELECT")
    request = around.span(name="POST /ask")
    send(alone.spans, framework_run(around, parent=request), [request])
    assert list(steps_by_run(store)) == [around.trace_id]

    expire_skeletons(store.database, time.time() + SKELETON_SECONDS - 10)
    assert store.chunk_count() == 3
    expire_skeletons(store.database, time.time() + SKELETON_SECONDS + 10)
    assert (store.chunk_count(), store.records(alone.trace_id)) == (2, [])
