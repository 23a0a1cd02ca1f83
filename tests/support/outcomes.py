"""The spans of a run with each kind of outcome that retention tells apart."""

import time

from otel_trajectory import semconv
from support.telemetry import Trace, new_id, text_message

DAY = 86_400


def attempt(
    run_id, reason="goal_achieved", *, age=DAY, cause=None, says="17 in stock", doing=None, **attributes
):
    """One attempt that began `age` seconds ago. `doing(trace, root)` adds steps; no `reason`, no end."""
    trace = Trace({semconv.RUN_ID: run_id, semconv.ATTEMPT_ID: new_id()}, start=time.time() - age)
    root, task = new_id(), "How many kettles are there?"
    own = {semconv.ATTRIBUTE_PREFIX + name: value for name, value in attributes.items()}
    trace.span("start", own | {semconv.KIND: semconv.KIND_START, semconv.TASK: task}, parent=root)
    trace.tool(root, "stock", {"item": "kettles"}, says)
    trace.chat(root, [text_message("user", task)], text_message("assistant", "There are 17."))
    if doing:
        doing(trace, root)
    if reason:
        trace.span("run", _ending(reason, cause), span_id=root, encloses=True)
    return trace.spans


def _ending(reason, cause=None):
    ending = {semconv.KIND: semconv.KIND_RUN, semconv.TERMINATION_REASON: reason}
    return ending | ({semconv.TERMINATION_CAUSE: cause} if cause else {})


def sub_run(reason, doing=None):
    def delegate(trace, root):
        outer, sub_root = trace.stamp, new_id()
        trace.stamp = outer | {semconv.SUBRUN_ID: new_id()}
        start = trace.span(
            "start", {semconv.KIND: semconv.KIND_START, semconv.TASK: "Ask the depot"}, parent=sub_root
        )
        if doing:
            doing(trace, sub_root)
        if reason:
            trace.span("run", _ending(reason), parent=root, span_id=sub_root).start = start.start
        trace.stamp = outer

    return delegate


def irreversible(trace, root):
    trace.tool(root, "reserve", {"item": "kettles"}, "reserved").attributes[semconv.IRREVERSIBLE] = True


def escalation(trace, root):
    trace.span("escalation", {semconv.KIND: semconv.KIND_ESCALATION}, parent=root)


def loop(trace, root):
    for _ in range(6):
        trace.tool(root, "stock", {"item": "pans"}, "Error: no such item", failed=True)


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
