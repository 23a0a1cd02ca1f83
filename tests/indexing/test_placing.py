"""Placing each new chunk by its own ancestors gives the runs that looking at every record does."""

from contextlib import closing
from random import Random

import pytest

from otel_trajectory.folding.membership import by_run
from otel_trajectory.indexing import outlines
from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.model.record import Record
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.store.database import DatabaseStore


def random_traces(random):
    """Three trees, with a few run ids, start markers, log records, lost spans and links."""
    records, spans = [], []
    for _ in range(3):
        trace_id, earlier, own = random.randbytes(16).hex(), list(spans), []
        for _ in range(15):
            span_id, parent = random.randbytes(8).hex(), random.choice(own[-4:] or [None])
            run_id = f"run-{span_id}" if random.random() < 0.1 else None
            links = (random.choice(earlier),) if earlier and not parent and random.random() < 0.7 else ()
            own.append(span_id)
            if run_id and random.random() < 0.5:
                records.append(Record("start", trace_id, span_id[::-1], span_id, run_id=run_id))
                run_id = None
            if random.random() < 0.9:
                kind = random.choice(["tool", "skeleton"])
                records.append(Record(kind, trace_id, span_id, parent, links=links, run_id=run_id))
                spans.append((trace_id, span_id))
            if random.random() < 0.1:
                records.append(Record("content", trace_id, span_id))
    random.shuffle(records)
    return records


@pytest.mark.parametrize("remembered_from", [1, 1000])
def test_any_order_of_arrival_and_either_of_two_processes(monkeypatch, remembered_from):
    monkeypatch.setattr(outlines, "LONG_RUN", remembered_from)
    with closing(DatabaseStore(load_settings())) as one, closing(DatabaseStore(load_settings())) as other:
        for seed in range(8):
            records = random_traces(random := Random(seed))
            for record in records:
                one.append([record])
                if random.random() < 0.4:
                    assign_chunks(random.choice([one, other]).database)
            assign_chunks(one.database)
            for run_id, expected in by_run(records, {}).items():
                stored = unpack(one.database.chunks_of_runs([run_id])[run_id])
                assert sorted(map(repr, stored)) == sorted(map(repr, expected)), seed
