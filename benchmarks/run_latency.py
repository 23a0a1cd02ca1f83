"""The time that a run adds on its agent's thread or event loop: `python -m benchmarks.run_latency`.

That is the time taken to open and close the run, which includes the waits for a local store.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import contextmanager

from opentelemetry import trace

import otel_trajectory as trajectory
from benchmarks.report import print_table
from benchmarks.workload import spans_of

RUNS, WARM_UP_RUNS = 200, 10
TASK = "Research the question"
tracer = trace.get_tracer("benchmark")


class Stopwatch:
    def __init__(self, clock):
        self.clock, self.total = clock, 0.0

    @contextmanager
    def running(self, sign=1):
        self.total -= sign * self.clock()
        yield
        self.total += sign * self.clock()

    def paused(self):
        return self.running(-1)


async def block(steps, watch, **options):
    with watch.running(), trajectory.run(TASK, **options), watch.paused():
        steps()


async def named_block(steps, watch):
    await block(steps, watch, run_id=time.time_ns(), budget=trajectory.Budget(steps=100))


async def async_block(steps, watch):
    with watch.running():
        async with trajectory.run(TASK):
            with watch.paused():
                steps()


async def agent_span(steps, watch):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "researcher"}
    with watch.running(), tracer.start_as_current_span("invoke_agent", attributes=attributes), watch.paused():
        steps()


FORMS = [
    ("`with run`", block, time.perf_counter),
    ("`with run`, with an id and a budget", named_block, time.perf_counter),
    ("`async with run`: the task's wait", async_block, time.perf_counter),
    ("`async with run`: the event loop's CPU", async_block, time.thread_time),
    ("A framework's agent span, with no block", agent_span, time.perf_counter),
]
# How many steps a run has, and how many of them are not yet stored when it ends.
SIZES = {"3 steps at once": (3, 3), "After a last model call": (5, 1), "40 steps at once": (40, 40)}


def once(form, clock, spans, unstored, run):
    def steps():
        for left, (name, attributes) in zip(range(len(spans), 0, -1), spans, strict=True):
            if left == unstored < len(spans):
                trajectory.flush()  # as the writer does while a real model takes its time
            tracer.start_span(name, attributes=attributes).end()

    run(form(steps, watch := Stopwatch(clock)))
    return watch.total * 1e3


def without_a_loop(coroutine):
    next(coroutine.__await__(), None)


def rows(runner):
    scripts = [list(spans_of(seed, whole_history=False)) for seed in range(WARM_UP_RUNS + RUNS)]
    for name, form, clock in FORMS:
        run, cells = without_a_loop if form in (block, named_block) else runner.run, []
        for steps, unstored in SIZES.values():
            times = [once(form, clock, spans[:steps], unstored, run) for spans in scripts][WARM_UP_RUNS:]
            cells.append((statistics.median(times), statistics.quantiles(times, n=100)[98]))
        yield name, *cells


def main():
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        trajectory.install(folder)
        print_table("Time that a run adds, ms (median / p99)", ["Form", *SIZES], rows(runner))
        trajectory.flush()


if __name__ == "__main__":
    main()
