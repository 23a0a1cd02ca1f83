"""One SDK making the workload's spans in a process of its own: `python -m benchmarks.subjects NAME ...`.

Each subject gives a function that records one prepared run, and one that flushes.
"""

import json
import sys
import time
from contextlib import nullcontext

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.workload import ROUNDS, rounds_of, spans_of

RUNS, WARM_UP_RUNS = 96, 12
FLUSH_EVERY_RUNS = 12  # about one batch, so that no SDK's queue overflows and drops its work


def as_instrumentation(around=nullcontext):
    """Spans as another library makes them."""
    tracer = trace.get_tracer("benchmark")

    def record(spans, clock):
        with around(), tracer.start_as_current_span(spans[-1][0], attributes=spans[-1][1]), clock:
            for name, attributes in spans[:-1]:
                with tracer.start_as_current_span(name, attributes=attributes):
                    pass

    return record


def no_processor(sink):
    trace.set_tracer_provider(provider := TracerProvider())
    return as_instrumentation(), provider.force_flush


def batch_otlp(sink):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    subject = no_processor(sink)
    trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{sink}/v1/traces")))
    return subject


def ours(sink):
    import otel_trajectory as trajectory

    trajectory.install()
    return as_instrumentation(lambda: trajectory.run("Research the question")), trajectory.flush


def our_api(sink):
    import otel_trajectory as trajectory

    trajectory.install()
    results = []
    search = trajectory.tool(name="search")(lambda query: results.pop())

    def record(script, clock):
        whole_history, task, rounds = script
        messages = [{"role": "user", "content": task}]
        with trajectory.run(task), clock:
            for said, call, result in rounds:
                asked = [call | {"name": "search"}]
                with trajectory.model_call(
                    "gpt-4o", messages=messages if whole_history else messages[-1:]
                ) as model:
                    model.record(said, tool_calls=asked, input_tokens=900, output_tokens=70)
                results.append(result)
                observed = search(**call["arguments"])
                messages.append({"role": "assistant", "content": said, "tool_calls": asked})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": observed})

    return record, trajectory.flush


def our_api_and_otlp(sink):
    """With an exporter beside us, what our spans hold is redacted on the calling thread."""
    _, flush = batch_otlp(sink)
    return our_api(sink)[0], flush


def langfuse(sink):
    from langfuse import Langfuse

    client = Langfuse(public_key="public", secret_key="secret", base_url=sink)
    return as_instrumentation(), client.flush


def logfire(sink):
    import logfire

    logfire.configure(
        send_to_logfire=False, console=False, metrics=False
    )  # exports to the endpoint in the environment
    return as_instrumentation(), logfire.force_flush


def mlflow_tracing(sink):
    import mlflow

    def record(spans, clock):
        with mlflow.start_span(spans[-1][0], attributes=spans[-1][1]), clock:
            for name, attributes in spans[:-1]:
                with mlflow.start_span(name, attributes=attributes):
                    pass

    return record, lambda: mlflow.tracing.provider.provider.get().force_flush()


class ThreadClock:
    total = 0.0

    def __enter__(self):
        self.total -= time.thread_time()

    def __exit__(self, *exception):
        self.total += time.thread_time()


def main(name, sink, whole_history):
    def prepared(seed):
        return (
            (whole_history, *rounds_of(seed))
            if name.startswith("our_api")
            else list(spans_of(seed, whole_history))
        )

    record, flush = globals()[name](sink)
    runs = [prepared(seed) for seed in range(WARM_UP_RUNS + RUNS)]
    for number, run in enumerate(runs):
        if number in (0, WARM_UP_RUNS):
            clock, started = ThreadClock(), time.process_time()
        record(run, clock)
        if (number + 1) % FLUSH_EVERY_RUNS == 0:
            flush()
    all_threads = (time.process_time() - started) / (RUNS * (2 * ROUNDS + 1))
    print(json.dumps([all_threads * 1e6, clock.total / (RUNS * 2 * ROUNDS) * 1e6]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3] == "True")
