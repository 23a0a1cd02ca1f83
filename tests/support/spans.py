"""The span builder. Each call adds a span under a parent and returns it:

    t = Telemetry()
    run = t.run("Refund A-17")
    t.model(run, asks(("c1", "refund", {})))
    t.tool(run, "refund", call_id="c1")
    trajectory = t.fold()

To send `t.spans` to a store or a server, begin with `new_trace()`. Whole runs are in `sample_spans`.
"""

import json
import time
from random import Random

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.model.span import Batch, Link, Span, SpanEvent
from otel_trajectory.settings import Settings
from support.messages import says

EPOCH = 1_800_000_000
_ids = Random(7)


def nanoseconds(seconds, since=EPOCH):
    return since * 10**9 + round(seconds * 1e9)


def new_id(digits=16, random=_ids):
    return f"{random.getrandbits(digits * 4):0{digits}x}"


def new_trace(*, start=None, seed=None, **options):
    """A builder of one trace, an hour old unless told, whose ids no other builder has unless seeded alike."""
    random = Random(seed) if seed else _ids
    start = int(start or time.time() - 3600)
    return Telemetry(start=start, trace_id=new_id(32, random), random=random, **options)


class Telemetry:
    """Times are seconds after `start`. Span ids count from 1, or are drawn from `random`.

    A span with no parent begins a new trace, unless there is a `trace_id`. Every span gets `run_id` and
    `service`, if they are given.
    """

    def __init__(self, *, start=EPOCH, trace_id=None, random=None, run_id=None, service=None):
        self.spans, self.logs, self.trace_id = [], [], trace_id
        self._start, self._random, self._run_id = start, random, run_id
        self._resource = {"service.name": service} if service else {}
        self._made = self._clock = 0
        self._covered_by = {}

    def span(self, parent=None, attributes=(), *, at=None, lasts=1, raises=None, links=(), **fields):
        """Any span. The other methods pass their options on to this one.

        With no `at` it starts a second after the last one ended, and its parent is stretched to cover it.
        It inherits the parent's trace and the ids that our recorder stamps. `raises` is an exception's type
        and message, `links` are spans, and `fields` are those of `Span`. Attributes of `None` are left out.
        """
        self._made += 1
        start = self._clock + 1 if at is None else at
        self._clock = max(self._clock, start + lasts)
        stamps = ("trajectory.attempt.id", "trajectory.subrun.id")
        inherited = {key: parent.attributes[key] for key in stamps if parent and key in parent.attributes}
        own = {"run.id": self._run_id, **dict(attributes)}
        if raises:
            event = SpanEvent("exception", 0, {"exception.type": raises[0], "exception.message": raises[1]})
            fields = {"status": "error", "events": (event,), **fields}
        span = Span(
            parent.trace_id if parent else self.trace_id or f"{self._made:032x}",
            new_id(16, self._random) if self._random else f"{self._made:016x}",
            parent.span_id if parent else None,
            start=nanoseconds(start, self._start),
            end=nanoseconds(start + lasts, self._start),
            attributes=inherited | {key: value for key, value in own.items() if value is not None},
            links=tuple(Link(linked.trace_id, linked.span_id) for linked in links),
            **{"name": "span", "resource": self._resource} | fields,
        )
        self._covered_by[span.span_id] = parent if at is None else None
        self._stretch_ancestors(span)
        self.spans.append(span)
        return span

    def run(self, task="Refund A-17", *, attempt="a", parent=None, subrun=None, goal=(), end=(), **options):
        """Our recorder's run span, and a start span with the attributes in `goal`.

        `end` has the fields of a declared termination, and the answer.
        """
        stamps = {"trajectory.attempt.id": attempt, "trajectory.subrun.id": subrun}
        ended = {f"trajectory.termination.{key}": value for key, value in dict(end).items()}
        ended["trajectory.answer"] = ended.pop("trajectory.termination.answer", None)
        run = self.span(parent, {"trajectory.kind": "run", **stamps, **ended}, **options)
        started = (run.start - nanoseconds(0, self._start)) / 1e9
        self.span(
            run, {"trajectory.kind": "start", "trajectory.task": task, **dict(goal)}, at=started, lasts=0
        )
        return run

    def agent(self, parent=None, name="support", attributes=(), **options):
        """A framework's agent span."""
        named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.span(parent, named | dict(attributes), **options)

    def model(self, parent, reply=None, given=None, *, model="gpt-4o", tokens=(100, 10), more=(), **options):
        """A model call. `reply` is text or a message, `given` is messages, and `more` is attributes."""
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
        """A tool call. Its arguments and what it `returned` are written as JSON."""
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(arguments or {}),
            "gen_ai.tool.call.result": None if returned is None else json.dumps(returned),
        }
        return self.span(parent, attributes | dict(more), **options)

    def event(self, parent, kind, name=None, *, more=(), at=None, **fields):
        """One of our recorder's events, such as an approval."""
        attributes = {f"trajectory.event.{key}": value for key, value in {"name": name, **fields}.items()}
        return self.span(parent, {"trajectory.kind": kind, **attributes, **dict(more)}, at=at, lasts=0)

    def end(self, span):
        """End `span` a second after all else, and put it last in `spans`, where an SDK would export it."""
        self._clock += 1
        span.end = nanoseconds(self._clock, self._start)
        self._stretch_ancestors(span)
        self.spans.remove(span)
        self.spans.append(span)
        return span

    def records(self, without=(), **settings):
        lost = {span.span_id for span in without}
        spans = [span for span in self.spans if span.span_id not in lost]
        return Reader(Settings(**settings)).records(Batch(spans, self.logs))

    def fold(self, *, without=(), after=0, **settings):
        """The trajectory, `after` seconds past the last span, had the spans in `without` never arrived."""
        now = nanoseconds(self._clock + after, self._start)
        return fold_records("run", self.records(without, **settings), now=now, settings=Settings(**settings))

    def _stretch_ancestors(self, span):
        while parent := self._covered_by.get(span.span_id):
            parent.end = max(parent.end, span.end + 1000)
            span = parent
