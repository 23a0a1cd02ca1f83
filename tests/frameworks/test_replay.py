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
REPLAY = ["otel-trajectory", "replay", "cases.jsonl", "--agent", "agent:support", "--json"]


def run_in(folder, script, *command, **variables):
    with ScriptedOpenAI(script) as api:
        environment = os.environ | api.environment | variables
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("recorded_by", ["both", "the framework alone"])
@pytest.mark.parametrize("framework", AGENTS)
def test_a_frameworks_tools_answer_from_the_recording(framework, recorded_by, tmp_path, cli):
    (tmp_path / "agent.py").write_text(TOOLS + AGENTS[framework])
    recording = run_in(
        tmp_path, SCRIPT, sys.executable, "-c", RECORD, UNWRAPPED="" if recorded_by == "both" else "1"
    )
    assert recording.returncode == 0, recording.stderr
    assert len((tmp_path / "ran.txt").read_text().split()) == 3
    (tmp_path / "ran.txt").unlink()
    (tmp_path / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout * 2)

    replaying = run_in(tmp_path, SCRIPT + ASTRAY, *REPLAY, OTEL_TRAJECTORY_STORE=str(tmp_path / "absent"))
    assert replaying.stdout, replaying.stderr
    same, astray = map(json.loads, replaying.stdout.splitlines())
    assert (same["problems"], same["diff"]["steps"], same["diff"]["changes"]) == ([], [], [])
    assert (astray["change"], replaying.returncode) == ("worse", 1)
    assert 'no answer for refund({"amount_usd":420,"order_id":"A-17"})' in astray["problems"][0]
    assert not (tmp_path / "ran.txt").exists()
    assert not (tmp_path / "absent").exists()


HANDING_OFF = '''
from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
OpenAIAgentsInstrumentor().instrument()

def transfer_to_savings(amount_usd: float) -> str:
    """Move money to the savings account."""
    ran("transfer_to_savings")
    return "Moved."

tools = [function_tool(lookup_order)] + [function_tool(transfer_to_savings)] * ("BANK" in os.environ)
billing = Agent("billing", model="gpt-4o-mini", instructions="Handle bills.", tools=tools)
never_asked = Agent("shipping", model="gpt-4o-mini")
agent = Agent("triage", model="gpt-4o-mini", instructions="Pass it on.", handoffs=[billing, never_asked])
async def support(task):
    return (await Runner.run(agent, task)).final_output
'''
STRUCTURED = """
from pydantic_ai import Agent
Agent.instrument_all()
agent = Agent("openai:gpt-4o-mini", name="support", tools=[lookup_order], output_type=Order)
async def support(task):
    return (await agent.run(task)).output
"""
# The type's docstring becomes the answer tool's description.
DESCRIBED = 'class Order(Order):\n    """The order that was asked about."""\n' + STRUCTURED
SEVERAL = 'class Refusal(BaseModel):\n    """No such order."""\n' + DESCRIBED.replace(
    "=Order", "=[Order, Refusal]"
)
HAND_OFF, FIND = calls(("transfer_to_billing", {})), calls(("lookup_order", {"order_id": "A-17"}))
ANSWER = calls(("final_result", {"order_id": "A-17", "total_usd": 42}))


def record_then_replay(folder, cli, agent, script, **variables):
    (folder / "agent.py").write_text(TOOLS + agent)
    recording = run_in(folder, script, sys.executable, "-c", RECORD, **variables)
    assert recording.returncode == 0, recording.stderr
    (folder / "ran.txt").unlink()
    (folder / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout)
    replaying = run_in(folder, script, *REPLAY, **variables)
    assert not (folder / "ran.txt").exists()
    return replaying


@pytest.mark.parametrize(
    ("agent", "script"),
    [
        (HANDING_OFF, [HAND_OFF, FIND, says("It is paid.")]),
        (STRUCTURED, [FIND, ANSWER]),
        (DESCRIBED, [FIND, calls(("final_result", {"order_id": "A-17"})), ANSWER]),
        (SEVERAL, [FIND, calls(("final_result_Refusal", {}))]),
    ],
    ids=["handoffs", "answer tool", "described, and invalid at first", "several answer tools"],
)
def test_a_frameworks_own_tools_need_no_wrapping(agent, script, tmp_path, cli):
    replaying = record_then_replay(tmp_path, cli, agent, script)
    assert replaying.returncode == 0, replaying.stdout + replaying.stderr
    assert json.loads(replaying.stdout)["diff"]["steps"] == []


def test_a_banks_transfer_beside_a_real_handoff_is_refused(tmp_path, cli):
    script = [HAND_OFF, calls(("transfer_to_savings", {"amount_usd": 5})), says("Moved.")]
    replaying = record_then_replay(tmp_path, cli, HANDING_OFF, script, BANK="1")
    assert "would run for real: transfer_to_savings. " in " ".join(replaying.stderr.split())


SCHOOL = '''
from pydantic_ai import Agent, ModelRetry
Agent.instrument_all()

def final_result(student: str) -> str:
    """Publish a student's final result."""
    ran("final_result")
    raise ModelRetry("The registry is busy.")

agent = Agent("openai:gpt-4o-mini", name="registrar", tools=[final_result])
async def support(task):
    return (await agent.run(task)).output
'''


def test_a_schools_final_result_is_refused_though_it_failed_in_the_recording(tmp_path, cli):
    script = [calls(("final_result", {"student": "Al"})), says("It could not be published.")]
    replaying = record_then_replay(tmp_path, cli, SCHOOL, script)
    assert "would run for real: final_result. " in " ".join(replaying.stderr.split())
