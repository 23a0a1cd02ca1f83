"""Two agents of the OpenAI Agents SDK, one handing off to the other.

pip install openai-agents openinference-instrumentation-openai-agents
OPENAI_API_KEY=... python openai_agents_agent.py
otel-trajectory list
"""

from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

import otel_trajectory as trajectory

trajectory.install()
OpenAIAgentsInstrumentor().instrument()  # this also stops the SDK sending its traces to OpenAI


@function_tool
def lookup_order(order_id: str) -> str:
    """Find an order by its id."""
    return f"{order_id} was damaged in transit. It cost $42.00."


@function_tool
@trajectory.tool(irreversible=True)
def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back."""
    return f"Refunded ${amount_usd:.2f} for {order_id}."


billing = Agent("billing", instructions="Refund damaged orders.", model="gpt-4o-mini", tools=[refund])
support = Agent(
    "support",
    instructions="Look the order up, then hand refunds to billing.",
    model="gpt-4o-mini",
    tools=[lookup_order],
    handoffs=[billing],
)

if __name__ == "__main__":
    task = "Order A-17 arrived broken. Please refund it."
    with trajectory.run(task):
        print(Runner.run_sync(support, task).final_output)
