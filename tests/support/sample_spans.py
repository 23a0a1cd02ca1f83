"""The spans of ready-made runs, for tests of stores, servers and exporters. A run's own span comes last."""

import time

from otel_trajectory import semconv
from support.messages import asks, result, says
from support.spans import new_trace

TASK = "Check the stock"
HOUR_AGO = int(time.time()) - 3600


def tool_loop(
    t,
    parent,
    task,
    results=("17 in stock",),
    *,
    answer="Done.",
    tool="lookup",
    messages=True,
    more=(),
    **call,
):
    """Add a model that calls `tool` once for each result and then answers.

    Each model call takes 1,000 tokens in and 100 out, has the options in `call`, and records the whole
    history so far. Without `messages` a long run stays small, and a lost span is always a lost step.
    """
    history = [says("user", task)]
    call |= {"tokens": (1000, 100), "more": {semconv.PROVIDER: "openai", **dict(more)}}

    def model(reply):
        t.model(parent, *((reply, history) if messages else ()), **call)

    for number, returned in enumerate(results):
        call_id, arguments = f"call-{number}", {"page": number}
        model(request := asks((call_id, tool, arguments)))
        t.tool(parent, tool, arguments, returned, call_id=call_id)
        history += [request, result(call_id, returned)]
    if answer:
        model(answer)


def recorded_run(
    run_id,
    task=TASK,
    *,
    reason="goal_achieved",
    cause=None,
    agent="clerk",
    attributes=(),
    goal=(),
    attempt=None,
    start=None,
    service="shop",
    steps=None,
    **loop,
):
    """One attempt as our recorder writes it. With no `reason` it has not ended.

    Its steps are a `tool_loop`, which answers only if the goal is achieved, or what `steps(t, run)` adds.
    `attributes` are the user's own, and `goal` is other attributes of the start span. Ids are new each time,
    except that a numbered `attempt` always has the same ones, and links to the attempt before it.
    """

    def trace_of(number):
        return new_trace(start=start, seed=number and ascii((run_id, number)), run_id=run_id, service=service)

    t, earlier = trace_of(attempt), [trace_of(attempt - 1).span()] if attempt and attempt > 1 else []
    named = {semconv.AGENT_NAME: agent} if agent else {}
    own = {semconv.ATTRIBUTE_PREFIX + name: value for name, value in dict(attributes).items()}
    end = {"reason": reason, "cause": cause, "source": "declared"}
    run = t.run(task, attempt=t.trace_id[:16], goal=named | own | dict(goal), end=end, at=0, links=earlier)
    run.attributes |= named | {semconv.TASK: task}
    if steps:
        steps(t, run)
    else:
        tool_loop(t, run, task, **({} if reason == "goal_achieved" else {"answer": None}) | loop)
    t.end(run)
    return t.spans if reason else t.spans[:-1]


def tool_run(run_id, calls=1, *, returned="found", start=HOUR_AGO, **options):
    """A `recorded_run` of tool calls alone. The same arguments always give the same spans."""

    def steps(t, run):
        for number in range(calls):
            t.tool(run, "look", {"page": number}, returned)

    return recorded_run(run_id, "Find it", agent="finder", attempt=1, start=start, steps=steps, **options)


def framework_run(t, task=TASK, *, parent=None, run_id=None, links=(), **loop):
    """Add a framework's agent and its `tool_loop`. Only the agent's own span has the run id."""
    before = len(t.spans)
    agent = t.agent(parent, "clerk", {semconv.RUN_ID: run_id}, links=links)
    tool_loop(t, agent, task, **loop)
    t.end(agent)
    return t.spans[before:]


def paused_run(t, order="A-17", *, run_id=None):
    """Add a framework's run that ends on a call which awaits approval."""
    agent = t.agent(name=None, attributes={semconv.RUN_ID: run_id})
    request = asks(("call-1", "refund", {"order": order}))
    return [t.model(agent, request, [says("user", "Refund it")]), t.end(agent)]


def resumed_run(t, order="A-17"):
    """Add the rest of `paused_run`, with nothing but the call to tie them together."""
    agent = t.agent(name=None)
    refund = t.tool(agent, "refund", {"order": order}, "refunded", call_id="call-1")
    return [refund, t.model(agent, "Refunded.", [says("user", "Refund it")]), t.end(agent)]
