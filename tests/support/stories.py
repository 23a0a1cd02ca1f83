"""Trajectories built by hand, for tests of how they are shown."""

from datetime import UTC, datetime, timedelta

from otel_trajectory.model.record import Budget
from otel_trajectory.model.trajectory import (
    Action,
    ApprovalStep,
    Attempt,
    CacheHitStep,
    CostStep,
    DecisionStep,
    DelegationStep,
    Error,
    EventStep,
    Gap,
    Goal,
    ModelStep,
    Observation,
    Termination,
    Tool,
    ToolStep,
    Trajectory,
    Turn,
    Usage,
    UserStep,
)

ACHIEVED = Termination(reason="goal_achieved", source="declared")


def at(seconds):
    return datetime(2027, 1, 31, 9, tzinfo=UTC) + timedelta(seconds=seconds)


def during(start, end):
    return {"started_at": at(start), "ended_at": at(end)}


def tool(id, name="lookup", arguments=None, result=None, irreversible=False, **fields):
    action = Action(name=name, arguments=arguments, irreversible=irreversible)
    observation = None if result is None else Observation(content=result)
    return ToolStep(id=id, action=action, observation=observation, **fields)


def run_of(*steps, run_id="4471", task="Refund order A-17", termination=ACHIEVED, **fields):
    return Trajectory(run_id=run_id, goal=Goal(task=task), steps=steps, termination=termination, **fields)


def resumed_run():
    """Killed in a refund after a retried look-up, and resumed an hour later, with a sub-run."""
    timeout = {"status": "failed", "error": Error(type="TimeoutError", message="no reply")}
    asking = ModelStep(
        id="m1", model="gpt-4o", reasoning="Find it first.", usage=Usage(cost_usd=0.01), **during(0, 1)
    )
    subrun = run_of(
        tool("t4", "track", {"parcel": "PX-1"}, "delivered", attempt=2, **during(3605, 3606)),
        task="Check the carrier",
        agent="shipping",
        answer="It was delivered.",
    )
    order = {"order_id": "A-17"}
    run = run_of(
        asking,
        tool("t1", arguments=order, **timeout, **during(1, 2)),
        tool("t2", arguments=order, result={"paid": 49.5}, retry_of="t1", **during(2, 3)),
        tool("t3", "refund", order, irreversible=True, status="unfinished", started_at=at(3)),
        DelegationStep(id="d1", run=subrun, attempt=2, **during(3604, 3606)),
        ModelStep(
            id="m2",
            model="small",
            message="Refunded.",
            fallback_from="gpt-4o",
            usage=Usage(cost_usd=0.03),
            attempt=2,
            **during(3606, 3608),
        ),
        agent="support",
        answer="Refunded.",
        attempts=[
            Attempt(
                number=1,
                trace_ids=["a" * 32],
                termination=Termination(reason="error", cause="abandoned"),
                **during(0, 4),
            ),
            Attempt(number=2, trace_ids=["b" * 32], termination=ACHIEVED, **during(3604, 3608)),
        ],
        usage=Usage(input_tokens=900, output_tokens=40, cost_usd=0.04),
        working_seconds=8,
        gaps=[Gap(kind="no_end", message="A call has no end.", steps=["t3"])],
        redactions={"email": 1},
        **during(0, 3608),
    )
    run.goal.budget = Budget(steps=40, cost_usd=0.5)
    return run


def run_saying(text):
    """A run with every kind of step, and `text` in every place that stored text can be."""
    ending = Termination(reason="error", cause=text, message=text)
    failure = {"status": "failed", "error": Error(type=text, message=f"! {text}")}
    action = Action(name=text, arguments={text: text, "more": [text]})
    subrun = run_of(tool(f"inner{text}", text), task=text, agent=text, answer=text, termination=ending)
    return Trajectory(
        run_id=text,
        agent=text,
        conversation_id=text,
        replay_of=text,
        started_by_run=text,
        goal=Goal(
            task=text,
            system_prompt=text,
            history=[Turn(role="assistant", content=text, tool_calls=[action])],
            tools=[Tool(name=text, description=text)],
        ),
        attributes={text: text},
        labels={text: text},
        attempts=[Attempt(number=number, trace_ids=[text], termination=ending) for number in (1, 2)],
        steps=[
            ModelStep(id=text, model=text, reasoning=text, message=text, fallback_from=text, **failure),
            tool(
                "t", text, action.arguments, [{text: text}, text], trace_id=text, span_id=text, retry_of=text
            ),
            DelegationStep(
                id="d", action=action, observation=Observation(content=[text]), run=subrun, **failure
            ),
            UserStep(id="u", message=text),
            CacheHitStep(id="c", name=text, observation=Observation(content=text)),
            DecisionStep(id="g", kind="guardrail", name=text, allowed=False, message=text),
            ApprovalStep(id="a", name=text, decision="denied", by=text, message=text),
            CostStep(id="s", name=text, usage=Usage(cost_usd=0.5)),
            EventStep(id="e", kind="event", name=text, message=text, attributes={text: text}),
        ],
        answer=text,
        termination=ending,
        gaps=[Gap(kind=text, message=text, steps=[text])],
        redactions={text: 1},
    )
