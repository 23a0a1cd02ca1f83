"""A pydantic-ai agent, recorded through its own instrumentation.

pip install 'pydantic-ai-slim[openai]'
OPENAI_API_KEY=... python pydantic_ai_agent.py
otel-trajectory list
"""

from pydantic_ai import Agent

import otel_trajectory as trajectory

trajectory.install()
Agent.instrument_all()

agent = Agent("openai:gpt-4o-mini", name="support", instructions="Look an order up before you refund it.")


@agent.tool_plain
def lookup_order(order_id: str) -> dict[str, object]:
    """Find an order by its id."""
    return {"order_id": order_id, "state": "damaged in transit", "total_usd": 42.0}


# Any tool is recorded. This decorator adds that it cannot be undone, and lets a replay stand in for it.
@agent.tool_plain
@trajectory.tool(irreversible=True)
def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back."""
    return f"Refunded ${amount_usd:.2f} for {order_id}."


if __name__ == "__main__":
    task = "Order A-17 arrived broken. Please refund it."
    with trajectory.run(task, attributes={"tenant": "acme"}):
        print(agent.run_sync(task).output)
