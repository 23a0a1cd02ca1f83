"""Tools handed to the real frameworks, against the scripted stand-in for OpenAI.

Each agent is recorded in one process, and replayed in another that has the eval set and nothing else.
"""

import json
import os
import subprocess
import sys

import pytest

from support.scripted_openai import ScriptedOpenAI, calls, says

TOOLS = '''
import os
from pydantic import BaseModel
import otel_trajectory as trajectory

tool = (lambda **options: lambda function: function) if os.environ.get("UNWRAPPED") else trajectory.tool
TASK = "Order A-17 arrived broken. Please refund it."

class Order(BaseModel):
    order_id: str
    total_usd: float

def ran(name):
    with open("ran.txt", "a") as file:
        print(name, file=file)

@tool()
def lookup_order(order_id: str, with_items: bool = False) -> Order:
    """Find an order by its id."""
    ran("lookup_order")
    return Order(order_id=order_id, total_usd=42.0)

@tool()
async def find_customer(email: str) -> dict:
    """Find a customer."""
    ran("find_customer")
    return {"email": email, "tier": "gold"}

@tool(irreversible=True)
def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back."""
    ran("refund")
    return f"Refunded {order_id}."

TOOLS = [lookup_order, find_customer, refund]
'''
AGENTS = {
    "pydantic-ai": """
from pydantic_ai import Agent
Agent.instrument_all()
agent = Agent("openai:gpt-4o-mini", name="support", tools=TOOLS)
async def support(task):
    return (await agent.run(task)).output
""",
    "langgraph": """
from langchain.agents import create_agent
from openinference.instrumentation.langchain import LangChainInstrumentor
LangChainInstrumentor().instrument()
agent = create_agent("openai:gpt-4o-mini", TOOLS, name="support")
async def support(task):
    return (await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].content
""",
    "openai-agents": """
from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
OpenAIAgentsInstrumentor().instrument()
agent = Agent("support", model="gpt-4o-mini", tools=[function_tool(each) for each in TOOLS])
async def support(task):
    return (await Runner.run(agent, task)).final_output
""",
}
RECORD = "import asyncio, agent; agent.trajectory.install(); asyncio.run(agent.support(agent.TASK))"
LOOK_UP = calls(("lookup_order", {"order_id": "A-17"}), ("find_customer", {"email": "al@example.com"}))
SCRIPT = [LOOK_UP, calls(("refund", {"order_id": "A-17", "amount_usd": 42})), says("Refunded.")]
ASTRAY = [LOOK_UP, calls(("refund", {"order_id": "A-17", "amount_usd": 420})), says("Refunded.")]


@pytest.mark.parametrize("recorded_by", ["both", "the framework alone"])
@pytest.mark.parametrize("framework", AGENTS)
def test_a_frameworks_tools_answer_from_the_recording(framework, recorded_by, tmp_path, cli):
    def run(script, *command, **variables):
        with ScriptedOpenAI(script) as api:
            environment = os.environ | api.environment | variables
            return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    (tmp_path / "agent.py").write_text(TOOLS + AGENTS[framework])
    recording = run(SCRIPT, sys.executable, "-c", RECORD, UNWRAPPED="" if recorded_by == "both" else "1")
    assert recording.returncode == 0, recording.stderr
    assert len((tmp_path / "ran.txt").read_text().split()) == 3
    (tmp_path / "ran.txt").unlink()
    (tmp_path / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout * 2)

    command = ["otel-trajectory", "replay", "cases.jsonl", "--agent", "agent:support", "--json"]
    replaying = run(SCRIPT + ASTRAY, *command, OTEL_TRAJECTORY_STORE=str(tmp_path / "absent"))
    assert replaying.stdout, replaying.stderr
    same, astray = map(json.loads, replaying.stdout.splitlines())
    assert (same["problems"], same["diff"]["steps"], same["diff"]["changes"]) == ([], [], [])
    assert (astray["change"], replaying.returncode) == ("worse", 1)
    assert 'no answer for refund({"amount_usd":420,"order_id":"A-17"})' in astray["problems"][0]
    assert not (tmp_path / "ran.txt").exists()
    assert not (tmp_path / "absent").exists()
