"""Spans of small runs, written by hand to the conventions, for tests of what leaves the store."""

import hashlib
import json
import time

from otel_trajectory.model.span import Link, Span

SECOND = 10**9


def hex_id(digits, *parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:digits]


def attempt_spans(
    run_id,
    attempt=1,
    *,
    reason="goal_achieved",
    calls=1,
    result="in stock",
    start=None,
    service="shop",
    **goal,
):
    """An attempt of `calls` rounds, each a tool call and a model call of 100 and 10 tokens.

    Its own span is last, and with `reason=None` never ends.
    """
    start = start or time.time_ns() - 60 * SECOND + attempt * 10 * SECOND
    trace_id, root_id = hex_id(32, run_id, attempt), hex_id(16, run_id, attempt)
    shared = {"run.id": run_id, "trajectory.attempt.id": root_id}

    def span(name, position, attributes):
        began = start + position * 1000
        span_id = hex_id(16, run_id, attempt, position)
        return Span(trace_id, span_id, root_id, name, began, began + 500, shared | attributes)

    agent = {"gen_ai.agent.name": goal.pop("agent", "support")}
    opening = {"trajectory.kind": "start", "trajectory.task": "Is the blue kettle there?", **agent, **goal}
    spans = [span("start", 1, opening)]
    for number in range(calls):
        tool = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "stock",
            "gen_ai.tool.call.arguments": json.dumps({"shelf": number}),
            "gen_ai.tool.call.result": result,
        }
        model = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
        }
        spans += [span("execute_tool stock", 2 + 2 * number, tool), span("chat", 3 + 2 * number, model)]
    if reason:
        ending = {"trajectory.kind": "run", "trajectory.termination.reason": reason, **agent}
        earlier = Link(hex_id(32, run_id, attempt - 1), hex_id(16, run_id, attempt - 1))
        root = Span(trace_id, root_id, None, "invoke_agent", start, start + 2 * SECOND, shared | ending)
        root.links = (earlier,) if attempt > 1 else ()
        spans.append(root)
    for one in spans:
        one.resource = {"service.name": service}
    return spans
