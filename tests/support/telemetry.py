"""Finished spans built by hand, for tests that need exact ids, times and orders of arrival."""

import itertools
import json
import time
from random import Random

from otel_trajectory import semconv
from otel_trajectory.model.span import Link, Span

SECOND = 10**9
_ids = Random(7)


def new_id(digits=16):
    return f"{_ids.getrandbits(digits * 4):0{digits}x}"


def text_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


class Trace:
    """Makes the spans of one trace, a second apart, with `stamp` on each."""

    def __init__(self, stamp=None, *, start=None, trace_id=None):
        self.id = trace_id or new_id(32)
        self.stamp = stamp or {}
        self.start = int(start or time.time() - 3600) * SECOND
        self.spans = []
        self._clock = itertools.count(self.start, SECOND)

    def span(self, name, attributes=None, *, parent=None, span_id=None, encloses=False, links=(), **rest):
        start, end = self.start if encloses else next(self._clock), next(self._clock)
        links = tuple(Link(linked.trace_id, linked.span_id) for linked in links)
        attributes = self.stamp | (attributes or {})
        span = Span(self.id, span_id or new_id(), parent, name, start, end, attributes, links=links, **rest)
        self.spans.append(span)
        return span

    def chat(self, parent, messages, reply, *, model="gpt-4o", tokens=(1000, 100), extra=None):
        attributes = {
            semconv.OPERATION: "chat",
            semconv.PROVIDER: "openai",
            semconv.REQUEST_MODEL: model,
            semconv.INPUT_MESSAGES: json.dumps(messages),
            semconv.OUTPUT_MESSAGES: json.dumps([reply]),
            semconv.INPUT_TOKENS: tokens[0],
            semconv.OUTPUT_TOKENS: tokens[1],
        }
        return self.span(f"chat {model}", attributes | (extra or {}), parent=parent)

    def tool(self, parent, name, arguments, result, *, call_id=None, failed=False):
        attributes = {
            semconv.OPERATION: "execute_tool",
            semconv.TOOL_NAME: name,
            semconv.TOOL_ARGUMENTS: json.dumps(arguments),
            semconv.TOOL_RESULT: result,
        } | ({semconv.TOOL_CALL_ID: call_id} if call_id else {})
        return self.span(
            f"execute_tool {name}", attributes, parent=parent, status="error" if failed else "unset"
        )

    def loop(self, parent, task, results=("17 in stock",), *, answer="Done.", tool="lookup", **chat):
        """A model that calls one tool for each result and then answers, with the whole history each time."""
        messages = [text_message("user", task)]
        for number, result in enumerate(results):
            call = {"type": "tool_call", "id": f"call-{number}", "name": tool, "arguments": {"page": number}}
            reply = {"role": "assistant", "parts": [call]}
            self.chat(parent, messages, reply, **chat)
            self.tool(parent, tool, call["arguments"], result, call_id=call["id"])
            response = {"type": "tool_call_response", "id": call["id"], "response": result}
            messages = [*messages, reply, {"role": "tool", "parts": [response]}]
        if answer:
            self.chat(parent, messages, text_message("assistant", answer), **chat)


def recorded_run(
    run_id,
    task="Check the stock",
    *,
    reason="goal_achieved",
    agent="clerk",
    attributes=None,
    start=None,
    **loop,
):
    """The spans of one attempt in our own conventions. With no `reason` it has not ended."""
    trace = Trace({semconv.RUN_ID: run_id, semconv.ATTEMPT_ID: new_id()}, start=start)
    root = new_id()
    goal = {semconv.TASK: task, semconv.AGENT_NAME: agent} if agent else {semconv.TASK: task}
    own = {semconv.ATTRIBUTE_PREFIX + name: value for name, value in (attributes or {}).items()}
    trace.span("start", goal | own | {semconv.KIND: semconv.KIND_START}, parent=root)
    trace.loop(root, task, **({} if reason == "goal_achieved" else {"answer": None}) | loop)
    if reason:
        ending = {semconv.TERMINATION_REASON: reason, semconv.TERMINATION_SOURCE: "declared"}
        trace.span("run", goal | ending | {semconv.KIND: semconv.KIND_RUN}, span_id=root, encloses=True)
    return trace.spans


def framework_run(trace, task="Check the stock", *, parent=None, run_id=None, links=(), **loop):
    """A framework's spans, added to `trace`: only the agent's own span has a run id, if any does."""
    before, root = len(trace.spans), new_id()
    trace.loop(root, task, **loop)
    attributes = {semconv.OPERATION: "invoke_agent", semconv.AGENT_NAME: "clerk"}
    attributes |= {semconv.RUN_ID: run_id} if run_id else {}
    agent = trace.span("invoke_agent clerk", attributes, parent=parent, span_id=root, links=links)
    agent.start = trace.spans[before].start
    return trace.spans[before:]


def paused_run(trace, order="A-17", *, run_id=None):
    """A framework's run that ends on a call which awaits approval."""
    call = {"type": "tool_call", "id": "call-1", "name": "refund", "arguments": {"order": order}}
    trace.chat(root := new_id(), [text_message("user", "Refund it")], {"role": "assistant", "parts": [call]})
    stamp = {semconv.RUN_ID: run_id} if run_id else {}
    trace.span("agent", {semconv.OPERATION: "invoke_agent"} | stamp, span_id=root, encloses=True)
    return trace.spans


def resumed_run(trace, order="A-17"):
    """The rest of `paused_run`, with nothing but the call to tie them together."""
    trace.tool(root := new_id(), "refund", {"order": order}, "refunded", call_id="call-1")
    trace.chat(root, [text_message("user", "Refund it")], text_message("assistant", "Refunded."))
    trace.span("agent", {semconv.OPERATION: "invoke_agent"}, span_id=root, encloses=True)
    return trace.spans
