"""Runs that go on and on, in each of the ways in which telemetry tells of them."""

import time

from support.messages import asks, says
from support.spans import new_id, new_trace


class LongRun:
    """An orchestrator with no `run.id`, which calls tools while sub-agents end beside them."""

    run_id = None

    def __init__(self):
        self.t = new_trace(start=time.time() - 60, run_id=self.run_id)
        self.id = self.run_id or self.t.trace_id
        self._ticks = 0
        self.top = self.begin()
        self.t.spans.remove(self.top)

    def begin(self):
        return self.t.agent(name="orchestrator", **self.now())

    def now(self):
        self._ticks += 1
        return {"at": self._ticks / 10_000, "lasts": 0.00005}

    def batch(self, size=3):
        """The next spans to end: about so many, and with the end of a sub-agent among them."""
        while len(self.t.spans) < size:
            self.step()
        spans, self.t.spans = self.t.spans, []
        return spans

    def look(self, parent, **options):
        return self.t.tool(
            parent, "look", {"page": self._ticks}, "lorem ipsum " * 30, **self.now(), **options
        )

    def step(self):
        self.look(self.top), self.look(self.top)
        self.t.agent(self.top, "helper", **self.now())

    def end(self):
        """The last span, which tells of an error."""
        failed = self.t.agent(self.top, "orchestrator", raises=("Boom", "It broke"), **self.now())
        failed.span_id, failed.parent_id, failed.start = self.top.span_id, self.top.parent_id, self.top.start
        return [self.t.spans.pop()]


class Named(LongRun):
    """Every span has a `run.id`, and the orchestrator's has a parent that is never sent."""

    run_id = "long"

    def begin(self):
        top = super().begin()
        top.parent_id = new_id()
        return top


class WithModelCalls(LongRun):
    """Each sub-agent has a task of its own, and its first call is sent before it ends."""

    def begin(self):
        self._helper = None
        return super().begin()

    def step(self):
        if self._helper:
            self.look(self._helper, call_id="c")
            self._helper.end = self.t.model(self._helper, "Nothing is amiss.", **self.now()).end
            self.t.spans.append(self._helper)
        self._helper = self.t.agent(self.top, "helper", **self.now())
        self.t.spans.pop()
        task = [says("user", f"Read page {self._ticks}")]
        self.t.model(self._helper, asks(("c", "look", {})), task, **self.now())


class Recorded(LongRun):
    """Our own recorder's, with sub-runs."""

    run_id = "long"

    def begin(self):
        return self.t.run("Read it all", **self.now())

    def step(self):
        self.look(self.t.run("Read a page", parent=self.top, subrun=new_id(), **self.now()))

    def end(self):
        self.top.attributes["trajectory.termination.reason"] = "error"
        self.top.end = self.look(self.top).end
        return [self.top]


class NamedOnlyAtItsStart(Recorded):
    """The tools are another process's, and carry none of our ids."""

    def step(self):
        for _ in range(3):
            attributes = self.look(self.top).attributes
            del attributes["run.id"], attributes["trajectory.attempt.id"]


class ManyTraces(Named):
    """Each sub-agent is the root of a trace of its own."""

    def step(self):
        self.t.trace_id = new_id(32)
        self.top = self.t.agent(name="helper", **self.now())
        self.look(self.top)
        self.top.end = self.t.model(self.top, "Nothing is amiss.", **self.now()).end

    def end(self):
        self.step()
        self.t.spans.remove(self.top)
        return super().end() + self.batch(0)


class LinkedTraces(LongRun):
    """Each sub-agent is the root of a trace that links to the call which started it."""

    def begin(self):
        top = super().begin()
        self.t.model(top, asks(("c", "look", {})), **self.now())
        return top

    def step(self):
        self.t.trace_id = new_id(32)
        self.look(self.t.agent(name="helper", links=[self.look(self.top)], **self.now()))


SHAPES = {
    "no run.id": LongRun,
    "a run.id": Named,
    "model calls": WithModelCalls,
    "our recorder": Recorded,
    "named only at its start": NamedOnlyAtItsStart,
    "a trace for each sub-agent": ManyTraces,
    "linked traces": LinkedTraces,
}
