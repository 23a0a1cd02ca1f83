"""The workload as spans and as OTLP requests."""

import time
from random import Random

from benchmarks.workload import ROUNDS, spans_of
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.otlp.protobuf import encode_protobuf
from otel_trajectory.storage.tables import batched

BATCH_SPANS = 512
SPANS_PER_RUN = 2 * ROUNDS + 1
RESOURCE = {"service.name": "benchmark"}
BEGAN = int(time.time() - 600) * 10**9


def run_spans(number, whole_history=False, rounds=ROUNDS, stamped=True):
    """The spans of the run `run-NUMBER`, in the order that they end."""
    random = Random(f"ids {number}")
    trace_id, root = random.randbytes(16).hex(), random.randbytes(8).hex()
    stamp = {"run.id": f"run-{number}"} if stamped else {}
    began = now = BEGAN + number * 1000
    spans = []
    for name, attributes in spans_of(number, whole_history, rounds):
        start, now = now, now + random.randrange(10**5, 10**6)
        place = (
            (root, None, name, began)
            if name.startswith("invoke")
            else (random.randbytes(8).hex(), root, name, start)
        )
        spans.append(Span(trace_id, *place, now, attributes | stamp, resource=RESOURCE, scope="benchmark"))
    return spans


def whole_runs(numbers, whole_history=False):
    for number in numbers:
        yield from run_spans(number, whole_history)


def interleaved_runs(numbers, whole_history=False, at_once=200):
    """`at_once` runs advance together, so that a batch has a few spans of each."""
    for group in batched(numbers, at_once):
        for step in zip(*(run_spans(number, whole_history) for number in group), strict=True):
            yield from step


def batches(spans, size=BATCH_SPANS):
    return (Batch(some) for some in batched(spans, size))


def requests(spans):
    return [encode_protobuf(batch, "traces") for batch in batches(spans)]
