"""A LangGraph agent that pauses for approval, and is resumed by another process as the same run.

    pip install langchain langchain-openai langgraph-checkpoint-sqlite \
        openinference-instrumentation-langchain
    export OPENAI_API_KEY=...
    python langgraph_agent.py start ticket-4471
    python langgraph_agent.py approve ticket-4471     # or: deny
    otel-trajectory show ticket-4471
"""

import sys

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor

import otel_trajectory as trajectory

trajectory.install()
LangChainInstrumentor().instrument()

TASK = "Order A-17 arrived broken. Please refund it."


def lookup_order(order_id: str) -> dict[str, object]:
    """Find an order by its id."""
    return {"order_id": order_id, "state": "damaged in transit", "total_usd": 42.0}


def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back, once a person has agreed."""
    if not interrupt(f"Refund ${amount_usd:.2f} for {order_id}?"):
        return "The refund was declined."
    return f"Refunded ${amount_usd:.2f} for {order_id}."


def main(action: str, ticket: str) -> None:
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as checkpoints:
        agent = create_agent(
            "openai:gpt-4o-mini",
            [lookup_order, refund],
            name="support",
            system_prompt="Look an order up before you refund it.",
            checkpointer=checkpoints,
        )
        # Opening the same run id again, in any process, adds an attempt to that run.
        with trajectory.run(TASK, run_id=ticket) as run:
            if action == "start":
                given = {"messages": [("user", TASK)]}
            else:
                run.approval("refund", decision="granted" if action == "approve" else "denied", by="ops")
                given = Command(resume=action == "approve")
            state = agent.invoke(given, {"configurable": {"thread_id": ticket}})
    paused = state.get("__interrupt__")
    print(paused[0].value if paused else state["messages"][-1].content)


if __name__ == "__main__":
    main(*sys.argv[1:])
