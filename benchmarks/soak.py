"""Ten minutes of steady load on a recording process and on the server. Memory should stay flat."""

import itertools
import os
import tempfile
import time

import psutil
from opentelemetry import trace

import otel_trajectory as trajectory
from benchmarks.report import print_table
from benchmarks.servers import Ours
from benchmarks.traffic import requests, run_spans
from benchmarks.workload import spans_of

MINUTES = int(os.environ.get("SOAK_MINUTES", "10"))
RUNS_PER_SECOND = 20


def one_run_each(number, server):
    """In both, some spans never end: they are dropped while open, or half the runs' roots are never sent."""
    tracer = trace.get_tracer("soak")
    with trajectory.run(f"Task {number}"):
        for name, attributes in spans_of(number, whole_history=True):
            span = tracer.start_span(name, attributes=attributes)
            if not name.startswith("invoke_agent"):
                span.end()
    spans = run_spans(number, whole_history=True)
    for body in requests(spans if number % 2 else spans[:-1]):
        server.send(body)


def samples(server):
    numbers, began = itertools.count(), time.monotonic()
    for minute in range(1, MINUTES + 1):
        while time.monotonic() < began + 60 * minute:
            one_run_each(number := next(numbers), server)
            time.sleep(max(0, began + number / RUNS_PER_SECOND - time.monotonic()))
        yield minute, number, psutil.Process().memory_info().rss / 1e6, server.megabytes()


def main(peers):
    with tempfile.TemporaryDirectory() as folder, Ours() as server:
        trajectory.install(folder)
        print_table("Soak", ["Minute", "Runs", "Recording process, MB", "Server, MB"], samples(server))
        trajectory.flush()
