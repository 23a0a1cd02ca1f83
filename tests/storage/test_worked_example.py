"""The worked example in docs/architecture.md."""

import json
import time

from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import ChunkOwner, DirtyMark

TRACE = "ab" * 16


def span(letter, parent, start, end, scope, operation, attributes):
    now = time.time_ns() - 10 * 10**9
    attributes = {"gen_ai.operation.name": operation, **attributes}
    ids = TRACE, letter * 16, parent and parent * 16
    return Span(*ids, operation, now + start * 10**9, now + end * 10**9, attributes, scope=scope)


def said(role, **part):
    return json.dumps([{"role": role, "parts": [part]}])


def batches():
    asks = {
        "gen_ai.input.messages": said("user", type="text", content="Refund order A-17"),
        "gen_ai.output.messages": said("assistant", type="tool_call", id="c1", name="refund", arguments={}),
    }
    usage = {
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 900,
        "gen_ai.usage.output_tokens": 40,
    }
    refund = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "c1", "gen_ai.tool.call.result": "Paid."}
    answers = {"gen_ai.output.messages": said("assistant", type="text", content="Refunded."), **usage}
    first = [
        span("c", "b", 2, 3, "provider", "chat", usage),
        span("b", "a", 1, 4, "framework", "chat", asks),
        span("d", "a", 5, 6, "framework", "execute_tool", refund),
    ]
    second = [
        span("e", "a", 7, 8, "framework", "chat", answers),
        span("a", None, 0, 9, "framework", "invoke_agent", {"run.id": "4471"}),
    ]
    return Batch(first), Batch(second)


def test_the_tables_and_the_trajectory_are_as_the_manual_says(tmp_path):
    pipeline, (first, second) = open_sink(load_settings(store=tmp_path / "store")), batches()
    store, database = pipeline.store, pipeline.store.database

    def dirty():
        return {(mark.scope, mark.key) for mark in database.find(DirtyMark)}

    def listed():
        return [(summary.run_id, summary.termination) for summary in store.page()]

    with store:
        pipeline.ingest(first)
        assert ([chunk.home for chunk in database.chunks_of_traces([TRACE])], dirty()) == (
            [TRACE],
            {("trace", TRACE)},
        )
        assert (listed(), dirty()) == ([(TRACE, "running")], set())

        pipeline.ingest(second)
        assert {chunk.home for chunk in database.chunks_of_traces([TRACE])} == {TRACE, "4471"}
        assert dirty() == {("trace", TRACE)}
        assign_chunks(database)
        assert {key for _, key in dirty()} == {TRACE, "4471"}
        assert [(owner.home, owner.run_id) for owner in database.find(ChunkOwner)] == [(TRACE, "4471")]
        assert (listed(), dirty()) == ([("4471", "goal_achieved")], set())
        run = store.get("4471")

    assert (run.goal.task, run.answer, run.revision) == ("Refund order A-17", "Refunded.", 5)
    assert [(step.kind, step.span_id[0]) for step in run.steps] == [
        ("model", "c"),
        ("tool", "d"),
        ("model", "e"),
    ]
    assert (run.usage.input_tokens, run.usage.output_tokens, len(run.attempts)) == (1800, 80, 1)
