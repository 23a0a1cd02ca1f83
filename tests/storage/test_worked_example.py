"""The worked example in docs/architecture.md."""

import time

from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import ChunkOwner, DirtyMark
from support.messages import asks, says
from support.spans import new_trace


def batches(t):
    """Spans C, B and D, and then E and A."""
    agent = t.agent(attributes={"run.id": "4471"})
    request = asks(("c1", "refund", {}))
    outer = t.model(
        agent, request, [says("user", "Refund order A-17")], model=None, tokens=(), scope="framework"
    )
    inner = t.model(outer, tokens=(900, 40), scope="provider")
    refund = t.tool(agent, "refund", returned="Paid.", call_id="c1", scope="framework")
    answer = t.model(agent, "Refunded.", tokens=(900, 40), scope="framework")
    return Batch([inner, outer, refund]), Batch([answer, agent])


def test_the_tables_and_the_trajectory_are_as_the_manual_says(tmp_path):
    t, pipeline = new_trace(start=time.time() - 60), open_sink(load_settings(store=tmp_path / "store"))
    (first, second), trace = batches(t), t.trace_id
    store, database = pipeline.store, pipeline.store.database

    def dirty():
        return {(mark.scope, mark.key) for mark in database.find(DirtyMark)}

    def listed():
        return [(summary.run_id, summary.termination) for summary in store.page()]

    with store:
        pipeline.ingest(first)
        assert ([chunk.home for chunk in database.chunks_of_traces([trace])], dirty()) == (
            [trace],
            {("trace", trace)},
        )
        assert (listed(), dirty()) == ([(trace, "running")], set())

        pipeline.ingest(second)
        assert {chunk.home for chunk in database.chunks_of_traces([trace])} == {trace, "4471"}
        assert dirty() == {("trace", trace)}
        assign_chunks(database)
        assert {key for _, key in dirty()} == {trace, "4471"}
        assert [(owner.home, owner.run_id) for owner in database.find(ChunkOwner)] == [(trace, "4471")]
        assert (listed(), dirty()) == ([("4471", "goal_achieved")], set())
        run = store.get("4471")

    assert (run.goal.task, run.answer, run.revision) == ("Refund order A-17", "Refunded.", 5)
    assert [step.span_id for step in run.steps] == [
        span.span_id for span in (*first.spans[::2], second.spans[0])
    ]
    assert (run.usage.input_tokens, run.usage.output_tokens, len(run.attempts)) == (1800, 80, 1)
