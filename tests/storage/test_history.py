"""Repeated history is stored once per run, and never at the cost of what the run says."""

from random import Random

import pytest

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import Pipeline, fold
from otel_trajectory.model.span import Batch
from otel_trajectory.store.removal import Removal
from support.engines import sqlite_only
from support.messages import says
from support.sample_spans import framework_run, recorded_run
from support.spans import new_trace


def without_tool_spans(spans):
    """Then the results are only in the prompts, and a lost piece of history shows."""
    return [span for span in spans if span.attributes.get("gen_ai.operation.name") != "execute_tool"]


def long_run(rounds, run_id="4471"):
    random = Random(rounds)
    return without_tool_spans(
        recorded_run(run_id, results=[random.randbytes(200).hex() for _ in range(rounds)])
    )


@sqlite_only
def test_disk_grows_with_what_was_said_and_not_with_its_square(store, send):
    spans = long_run(30)
    send(*([span] for span in spans))
    assert (
        sum(len(record.prompt.messages) for record in store.records("4471") if record.kind == "model") == 61
    )
    assert [store.get("4471")] == fold(spans)


@sqlite_only
def test_receivers_that_each_see_part_of_a_run_twice_lose_nothing(store):
    spans = long_run(6)
    first, second, restarted = (Pipeline(store) for _ in range(3))
    for pipeline, chosen in (
        (first, spans[:4]),
        (second, spans[4:5]),
        (restarted, [*spans[4:0:-1], *spans[5:]]),
    ):
        for span in chosen:
            pipeline.ingest(Batch([span]))
    assert [store.get("4471")] == fold(spans)


@sqlite_only
def test_a_prompt_does_not_build_on_one_whose_write_failed(store, send, monkeypatch):
    def refuse(changes):
        raise StoreUnavailable("full")

    spans = long_run(4)
    send(spans[:1])
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(store.database._engine, "write", refuse)
        send(spans[1:3])
    send(spans[3:])
    assert [store.get("4471")] == fold(spans[:1] + spans[3:])


def test_a_new_run_does_not_build_on_a_deleted_one_of_the_same_id(open_database, store, send):
    send(without_tool_spans(recorded_run("4471", start=1.7e9, results=["one"])))
    assert open_database().remove(Removal("4471"))
    again = without_tool_spans(recorded_run("4471", start=1.8e9, results=["one", "two"]))
    send(again)
    assert [store.get("4471")] == fold(again)


@sqlite_only
def test_the_next_turn_in_the_same_trace_keeps_its_own_copy(store, send):
    trace = new_trace()
    first = framework_run(trace, "Hello", run_id="first", results=[], answer="Hi.")
    history = [says("user", "Hello"), says("assistant", "Hi."), says("user", "Bye")]
    agent = trace.span(None, first[-1].attributes | {"run.id": "second"})
    chat = trace.model(agent, "Bye.", history)
    send(first[:-1], [chat], [first[-1], agent])
    assert store.remove(Removal("first"))
    assert [turn.content for turn in store.get("second").goal.history] == ["Hello", "Hi."]
