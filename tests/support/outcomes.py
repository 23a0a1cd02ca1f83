"""The spans of a run with each kind of outcome that retention tells apart."""

import time

from otel_trajectory import semconv
from support import messages
from support.sample_spans import recorded_run
from support.spans import new_id

DAY = 86_400
_TASK = "How many kettles are there?"


def attempt(
    run_id, reason="goal_achieved", *, age=DAY, cause=None, says="17 in stock", doing=None, **attributes
):
    """A `recorded_run` that began `age` seconds ago, in which a tool `says` something and a model answers.

    `doing(t, run)` adds more steps.
    """

    def steps(t, run):
        t.tool(run, "stock", {"item": "kettles"}, more={semconv.TOOL_RESULT: says})
        t.model(run, "There are 17.", [messages.says("user", _TASK)], tokens=(1000, 100))
        if doing:
            doing(t, run)

    start = time.time() - age
    return recorded_run(
        run_id, _TASK, reason=reason, cause=cause, attributes=attributes, start=start, steps=steps
    )


def sub_run(reason, doing=None):
    def delegate(t, run):
        inner = t.run("Ask the depot", attempt=None, parent=run, subrun=new_id(), end={"reason": reason})
        if doing:
            doing(t, inner)
        t.end(inner)
        if not reason:
            t.spans.remove(inner)

    return delegate


def irreversible(t, run):
    t.tool(run, "reserve", {"item": "kettles"}, "reserved", more={semconv.IRREVERSIBLE: True})


def escalation(t, run):
    t.event(run, semconv.KIND_ESCALATION)


def loop(t, run):
    for _ in range(6):
        t.tool(run, "stock", {"item": "pans"}, "Error: no such item", status="error")


MUST_KEEP = {
    "error": lambda id_: attempt(id_, "error"),
    "budget": lambda id_: attempt(id_, "budget_exhausted"),
    "interrupted": lambda id_: attempt(id_, "interrupted"),
    "unknown": lambda id_: attempt(id_, "unknown"),
    "abandoned": lambda id_: attempt(id_, None),
    "resumed": lambda id_: attempt(id_, "error", age=2 * DAY) + attempt(id_),
    "sub-run error": lambda id_: attempt(id_, doing=sub_run("error")),
    "deep budget": lambda id_: attempt(id_, doing=sub_run("goal_achieved", sub_run("budget_exhausted"))),
    "escalated": lambda id_: attempt(id_, doing=escalation),
    "irreversible": lambda id_: attempt(id_, doing=sub_run("goal_achieved", irreversible)),
    "failed check": lambda id_: attempt(id_, doing=loop),
}
