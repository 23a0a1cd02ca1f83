"""A pydantic-ai agent, recorded through its own instrumentation.

pip install 'pydantic-ai-slim[openai]'
OPENAI_API_KEY=... python pydantic_ai_agent.py
otel-trajectory list
otel-trajectory export --format evalset > cases.jsonl
otel-trajectory replay cases.jsonl --agent pydantic_ai_agent:support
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


# Any tool is recorded and replayed. `trajectory.tool` can also say that it cannot be undone.
@agent.tool_plain
@trajectory.tool(irreversible=True)
def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back."""
    return f"Refunded ${amount_usd:.2f} for {order_id}."


def support(task: str) -> str:
    with trajectory.run(task, attributes={"tenant": "acme"}):
        return agent.run_sync(task).output


if __name__ == "__main__":
    print(support("Order A-17 arrived broken. Please refund it."))
