"""Spans written by hand, one call each, and folded without a store.

Times are seconds from a fixed moment. A span with no `at` starts after the one before it, and one that has
children is stretched to cover them.
"""

import json

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.model.span import Batch, Link, Span, SpanEvent
from otel_trajectory.settings import Settings

EPOCH = 1_800_000_000


def nanoseconds(seconds):
    return EPOCH * 10**9 + round(seconds * 1e9)


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks(*calls):
    """An assistant message of calls, each `(id, name, arguments)`."""
    parts = [{"type": "tool_call", "id": id_, "name": name, "arguments": given} for id_, name, given in calls]
    return {"role": "assistant", "parts": parts}


def result(call_id, value):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": value}]}


def outline(run):
    """Each step in a word: its kind or tool, its status unless ok, and a sub-run's steps in brackets."""
    words = []
    for step in run.steps:
        word = step.action.name if getattr(step, "action", None) else step.kind
        word += "" if step.status == "ok" else f":{step.status}"
        words.append(f"{word}[{outline(step.run)}]" if step.kind == "delegation" else word)
    return " ".join(words)


def ending(run):
    return run.termination and (run.termination.reason, run.termination.cause)


def gap_kinds(run):
    return [gap.kind for gap in run.gaps]


class Telemetry:
    def __init__(self):
        self.spans, self.logs = [], []
        self._made = 0
        self._clock = 0
        self._parents = {}

    def span(self, parent=None, attributes=(), *, at=None, lasts=1, raises=None, link=None, **fields):
        """Children inherit their parent's trace and the ids that our recorder stamps."""
        self._made += 1
        start = self._clock + 1 if at is None else at
        self._clock = max(self._clock, start + lasts)
        stamps = ("trajectory.attempt.id", "trajectory.subrun.id")
        inherited = {key: parent.attributes[key] for key in stamps if parent and key in parent.attributes}
        if raises:
            event = SpanEvent("exception", 0, {"exception.type": raises[0], "exception.message": raises[1]})
            fields = {"status": "error", "events": (event,), **fields}
        span = Span(
            parent.trace_id if parent else f"{self._made:032x}",
            f"{self._made:016x}",
            parent.span_id if parent else None,
            fields.pop("name", "span"),
            nanoseconds(start),
            nanoseconds(start + lasts),
            inherited | {key: value for key, value in dict(attributes).items() if value is not None},
            links=(Link(link.trace_id, link.span_id),) if link else (),
            **fields,
        )
        self._parents[span.span_id] = parent if at is None else None
        self.spans.append(span)
        return span

    def run(self, task="Refund A-17", *, attempt="a", parent=None, subrun=None, goal=(), end=(), **options):
        """The run span, after adding its start span."""
        stamps = {"trajectory.attempt.id": attempt, "trajectory.subrun.id": subrun}
        ended = {f"trajectory.termination.{key}": value for key, value in dict(end).items()}
        ended["trajectory.answer"] = ended.pop("trajectory.termination.answer", None)
        run = self.span(parent, {"trajectory.kind": "run", **stamps, **ended}, **options)
        started = (run.start - nanoseconds(0)) / 1e9
        self.span(
            run, {"trajectory.kind": "start", "trajectory.task": task, **dict(goal)}, at=started, lasts=0
        )
        return run

    def agent(self, parent=None, name="support", attributes=(), **options):
        named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.span(parent, named | dict(attributes), **options)

    def model(self, parent, reply=None, given=None, *, model="gpt-4o", tokens=(100, 10), more=(), **options):
        """`reply` is text, or a message."""
        reply = says("assistant", reply) if isinstance(reply, str) else reply
        counted = () if options.get("raises") else tokens
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.input.messages": given and json.dumps(given),
            "gen_ai.output.messages": reply and json.dumps([reply]),
            **dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), counted, strict=False)),
        }
        return self.span(parent, attributes | dict(more), **options)

    def tool(self, parent, name, arguments=None, returned="done", *, call_id=None, more=(), **options):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(arguments or {}),
            "gen_ai.tool.call.result": None if returned is None else json.dumps(returned),
        }
        return self.span(parent, attributes | dict(more), **options)

    def event(self, parent, kind, name=None, *, more=(), at=None, **fields):
        attributes = {f"trajectory.event.{key}": value for key, value in {"name": name, **fields}.items()}
        return self.span(parent, {"trajectory.kind": kind, **attributes, **dict(more)}, at=at, lasts=0)

    def records(self, without=(), **settings):
        for span in reversed(self.spans):
            if parent := self._parents[span.span_id]:
                parent.end = max(parent.end, span.end + 1000)
        lost = {span.span_id for span in without}
        spans = [span for span in self.spans if span.span_id not in lost]
        return Reader(Settings(**settings)).records(Batch(spans, self.logs))

    def fold(self, *, without=(), after=0, **settings):
        """The trajectory, `after` seconds past the last span, had the spans in `without` never arrived."""
        now = nanoseconds(self._clock + after)
        return fold_records("run", self.records(without, **settings), now=now, settings=Settings(**settings))
