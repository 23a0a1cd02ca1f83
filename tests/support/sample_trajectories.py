"""Ready-made trajectories, for tests of how they are shown."""

from otel_trajectory.model import trajectory as model
from otel_trajectory.model.record import Budget
from support.scripted_runs import Script, during


def resumed_trajectory():
    """Killed in a refund after a retried look-up, and resumed an hour later, with a sub-run."""
    order = {"order_id": "A-17"}
    shipping = Script("Check the carrier", agent="shipping")
    shipping.tool("track", {"parcel": "PX-1"}, "delivered", id="t4", attempt=2, **during(3605, 3606))
    subrun = shipping.stop("goal_achieved", answer="It was delivered.", usage=model.Usage())
    run = (
        Script("Refund order A-17", run_id="4471", agent="support", budget=Budget(steps=40, cost_usd=0.5))
        .say(id="m1", model="gpt-4o", reasoning="Find it first.", usage=model.Usage(cost_usd=0.01))
        .tool("lookup", order, id="t1", error=model.Error(type="TimeoutError", message="no reply"))
        .tool("lookup", order, {"paid": 49.5}, id="t2", retry_of="t1")
        .tool("refund", order, id="t3", irreversible=True, status="unfinished", ended_at=None)
        .resume()
        .delegate(subrun, id="d1", seconds=2)
        .say(
            "Refunded.",
            id="m2",
            model="small",
            fallback_from="gpt-4o",
            usage=model.Usage(cost_usd=0.03),
            seconds=2,
        )
        .stop(
            "goal_achieved",
            answer="Refunded.",
            usage=model.Usage(input_tokens=900, output_tokens=40, cost_usd=0.04),
            gaps=[model.Gap(kind="no_end", message="A call has no end.", steps=["t3"])],
            redactions={"email": 1},
        )
    )
    run.termination.source = "declared"
    run.attempts[0].trace_ids, run.attempts[1].trace_ids = ["a" * 32], ["b" * 32]
    return run


def retrieving_trajectory():
    """Its model is sent a retrieved passage, then a trimmed result, and then the task alone."""
    task = model.Turn(role="user", content="Can I return it?")
    passage = model.Turn(role="system", content="Returns are accepted for 30 days after delivery.")
    reply = model.Turn(role="assistant", content="Looking.")
    trimmed = model.Turn(role="tool", content="Delivered in May", call_id="c1")
    inputs = [
        model.InputChange(
            system_prompt="Be brief.",
            messages=[task, passage],
            tools=[model.Tool(name="lookup")],
            parameters={"temperature": 0.2},
        ),
        model.InputChange(base="m1", messages=[model.Kept(start=0, stop=2), reply, trimmed]),
        model.InputChange(base="m2", messages=[model.Kept(start=0, stop=1)]),
    ]
    first, second, third = (
        {"id": f"m{n}", "input": sent, "usage": model.Usage(input_tokens=tokens)}
        for n, (sent, tokens) in enumerate(zip(inputs, (100, 400, 200), strict=True), 1)
    )
    return (
        Script(task.content, system_prompt="Be brief.")
        .say("Looking.", **first)
        .tool("lookup", {}, "Delivered in May, and already returned once", call_id="c1")
        .say("Thinking.", **second)
        .say("Yes.", **third)
        .stop("goal_achieved", answer="Yes.")
    )


def trajectory_saying(text):
    """A run with every kind of step, and `text` in every place that stored text can be."""
    failure = {"status": "failed", "error": model.Error(type=text, message=f"! {text}")}
    action = model.Action(name=text, arguments={text: text, "more": [text]})
    history = [model.Turn(role="assistant", content=text, tool_calls=[action])]
    subrun = Script(text, agent=text).tool(text, id=f"inner{text}").stop("error", text, text, answer=text)
    tool = model.Tool(name=text, description=text, parameters={text: text})
    messages = [*history, model.Turn(role="tool", content=text, call_id=text, reasoning=text)]
    sent = model.InputChange(
        system_prompt=f"{text}!", messages=messages, tools=[tool], parameters={text: text}
    )
    run = (
        Script(text, run_id=text, agent=text, tools=[text], system_prompt=text, history=history)
        .say(text, id=text, model=text, reasoning=text, fallback_from=text, input=sent, **failure)
        .tool(text, action.arguments, [{text: text}, text], trace_id=text, span_id=text, retry_of=text)
        .delegate(subrun, action=action, observation=model.Observation(content=[text]), **failure)
        .user(text)
        .cache_hit(text, text)
        .add(model.DecisionStep, kind="guardrail", name=text, allowed=False, message=text)
        .approval(text, "denied", by=text, message=text)
        .add(model.CostStep, name=text, usage=model.Usage(cost_usd=0.5))
        .add(model.EventStep, kind="event", name=text, message=text, attributes={text: text})
        .resume("error", text, text)
        .stop(
            "error",
            text,
            text,
            **dict.fromkeys(("answer", "conversation_id", "replay_of", "started_by_run"), text),
            attributes={text: text},
            labels={text: text},
            feedback=[model.Label(name=text, value=text, by=text, comment=text, step=text)] * 2,
            gaps=[model.Gap(kind=text, message=text, steps=[text])],
            redactions={text: 1},
        )
    )
    run.goal.tools[0].description = text
    for attempt in run.attempts:
        attempt.trace_ids = [text]
    return run
