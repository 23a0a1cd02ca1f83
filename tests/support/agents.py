"""Small pieces of an agent, ours and another library's, and short ways to read what was recorded."""

import json
from contextlib import contextmanager

import otel_trajectory as trajectory
from otel_trajectory import semconv
from support.messages import says

CHAT = {
    semconv.OPERATION: "chat",
    semconv.PROVIDER: "openai",
    semconv.REQUEST_MODEL: "gpt-4o",
    semconv.INPUT_TOKENS: 1_000,
    semconv.OUTPUT_TOKENS: 100,
}
CALL_COST = 0.0035


@trajectory.tool
def lookup_order(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "state": "sent"}


@trajectory.tool(irreversible=True)
def refund(order_id: str) -> str:
    return f"Refunded {order_id}"


def ask(*tools, model="gpt-4o", provider="openai"):
    """A model call that asks for these tools, or else gives a final reply."""
    calls = [{"name": name, "arguments": {"order_id": "A-17"}, "id": f"call-{name}"} for name in tools]
    with trajectory.model_call(model, provider=provider) as call:
        call.record(None if calls else "Done", tool_calls=calls, input_tokens=1_000, output_tokens=100)


def foreign_call(tracer, reply="Done"):
    messages = [says("assistant", reply)]
    tracer.start_span("chat gpt-4o", attributes=CHAT | {semconv.OUTPUT_MESSAGES: json.dumps(messages)}).end()


@contextmanager
def foreign_tool(tracer, name, arguments, result="ok"):
    attributes = {
        semconv.OPERATION: "execute_tool",
        semconv.TOOL_NAME: name,
        semconv.TOOL_ARGUMENTS: json.dumps(arguments),
        semconv.TOOL_RESULT: result,
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        yield span


def kinds(recorded):
    return [step.kind for step in recorded.steps]


def stop(ended):
    """The reason and cause of a trajectory or an attempt, or `None` while it runs."""
    return ended.termination and (ended.termination.reason, ended.termination.cause)


def run_span(recording):
    """The last run span that the application's exporter got."""
    return [span for span in recording.spans if span.attributes.get(semconv.KIND) == semconv.KIND_RUN][-1]


def stored(run_id, **settings):
    with trajectory.open_store(**settings) as store:
        return store.get(run_id)
