"""Replays of what the real frameworks do besides calling a tool, against a scripted model.

Each agent is recorded in one process, and replayed in another that has the eval set and nothing else.
"""

import pytest

from support.scripted_openai import calls, fails, says
from support.stacks.processes import command, record

TASK = "Order A-17 arrived broken. Please refund it."
COMMON = """
import os
from pydantic import BaseModel
import otel_trajectory as trajectory
from support.stacks.shop import lookup_order, ran, refund

class Order(BaseModel):
    order_id: str
    total_usd: float
"""
PYDANTIC_AI = """
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext, Tool
Agent.instrument_all()
async def support(task):
    return (await agent.run(task)).output
"""
LANGCHAIN = """
from langchain.agents import create_agent
from langchain_core.tools import BaseTool, tool
from openinference.instrumentation.langchain import LangChainInstrumentor
LangChainInstrumentor().instrument()
async def support(task):
    return (await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].content
"""
OPENAI_AGENTS = """
from agents import Agent, Runner, function_tool, handoff
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
OpenAIAgentsInstrumentor().instrument()
async def support(task):
    return (await Runner.run(agent, task)).final_output
"""
WRAPPED = "TOOLS = [trajectory.tool(lookup_order), trajectory.tool(refund, irreversible=True)]\n"
FIND, DONE = calls(("lookup_order", {"order_id": "A-17"})), says("It is done.")
REFUND = calls(("refund", {"order_id": "A-17", "amount_usd": 42.5}))
ANSWER = calls(("final_result", {"order_id": "A-17", "total_usd": 42.5}))

AGENTS = {
    "pydantic-ai, wrapped": (
        PYDANTIC_AI + WRAPPED + 'agent = Agent("openai:gpt-4o-mini", tools=TOOLS)',
        [FIND, REFUND, DONE],
    ),
    "langchain, wrapped": (
        LANGCHAIN + WRAPPED + 'agent = create_agent("openai:gpt-4o-mini", TOOLS)',
        [FIND, REFUND, DONE],
    ),
    "openai agents, wrapped": (
        OPENAI_AGENTS
        + WRAPPED
        + 'agent = Agent("a", model="gpt-4o-mini", tools=list(map(function_tool, TOOLS)))',
        [FIND, REFUND, DONE],
    ),
    "a structured answer that is invalid at first": (
        PYDANTIC_AI + 'agent = Agent("openai:gpt-4o-mini", tools=[lookup_order], output_type=Order)',
        [FIND, calls(("final_result", {"order_id": "A-17"})), ANSWER],
    ),
    "an output function": (
        PYDANTIC_AI
        + """
def file_report(order_id: str, total_usd: float) -> str:
    ran("file_report")
    return f"Filed {order_id}."
agent = Agent("openai:gpt-4o-mini", tools=[lookup_order], output_type=file_report)
""",
        [FIND, ANSWER],
    ),
    "a tool that asks for a retry, with an answer tool's name": (
        PYDANTIC_AI
        + """
def final_result(student: str) -> str:
    ran("final_result")
    raise ModelRetry("The registry is busy.")
agent = Agent("openai:gpt-4o-mini", tools=[final_result])
""",
        [calls(("final_result", {"student": "Al"})), says("It could not be published.")],
    ),
    "an agent inside a tool": (
        PYDANTIC_AI
        + """
clerk = Agent("openai:gpt-4o-mini", name="clerk", tools=[lookup_order])
async def ask_clerk(question: str) -> str:
    ran("ask_clerk")
    return (await clerk.run(question)).output
agent = Agent("openai:gpt-4o-mini", name="lead", tools=[ask_clerk])
""",
        [calls(("ask_clerk", {"question": "Where is A-17?"})), FIND, says("It was delivered."), DONE],
    ),
    "a fallback from a model that failed": (
        PYDANTIC_AI
        + """
from pydantic_ai.models.fallback import FallbackModel
from openinference.instrumentation.openai import OpenAIInstrumentor
OpenAIInstrumentor().instrument()
agent = Agent(FallbackModel("openai:gpt-4o", "openai:gpt-4o-mini"), tools=[lookup_order])
""",
        [fails(404), FIND, DONE],
    ),
    "a tool class with an artifact": (
        LANGCHAIN
        + """
class Lookup(BaseTool):
    name: str = "lookup_order"
    description: str = "Find an order."
    response_format: str = "content_and_artifact"
    def _run(self, order_id: str):
        return lookup_order(order_id)["state"], object()
agent = create_agent("openai:gpt-4o-mini", [Lookup()])
""",
        [FIND, DONE],
    ),
    "a handoff with its own description": (
        OPENAI_AGENTS
        + """
billing = Agent("billing", model="gpt-4o-mini", instructions="Bill.", tools=[function_tool(lookup_order)])
never_asked = handoff(Agent("shipping", model="gpt-4o-mini"), tool_description_override="For parcels.")
to_billing = handoff(billing, tool_description_override="For money.")
agent = Agent("triage", model="gpt-4o-mini", instructions="Pass it on.", handoffs=[to_billing, never_asked])
""",
        [calls(("transfer_to_billing", {})), FIND, DONE],
    ),
    "an agent as a tool": (
        OPENAI_AGENTS
        + """
clerk = Agent("clerk", model="gpt-4o-mini", instructions="Look.", tools=[function_tool(lookup_order)])
agent = Agent("lead", model="gpt-4o-mini", instructions="Ask.", tools=[clerk.as_tool("ask_clerk", "Ask.")])
""",
        [calls(("ask_clerk", {"input": "Where is A-17?"})), FIND, says("It was delivered."), DONE],
    ),
    "a framework's MCP server": (
        OPENAI_AGENTS
        + """
import sys
from agents.mcp import MCPServerStdio
SERVER = "import mcp.server, shop; (s := mcp.server.MCPServer('a')).tool()(shop.lookup_order); s.run()"
async def support(task):
    env = {"PYTHONPATH": os.path.dirname(lookup_order.__code__.co_filename)}
    given = {"command": sys.executable, "args": ["-c", SERVER], "env": env}
    async with MCPServerStdio(given, client_session_timeout_seconds=100) as server:
        return (await Runner.run(Agent("a", model="gpt-4o-mini", mcp_servers=[server]), task)).final_output
""",
        [FIND, DONE],
    ),
    "a wrapped tool that raises its own error for MCP's": (
        """
from mcp import Client
from mcp.server import MCPServer
server = MCPServer("shipping")
@server.tool(name="track")
def on_server(parcel: str) -> str:
    ran("track")
    raise ValueError("503")
@trajectory.tool
async def track(parcel: str):
    async with Client(server) as client:
        result = await client.call_tool("track", {"parcel": parcel})
    if result.is_error:
        raise RuntimeError("The carrier is down.")
async def support(task):
    try:
        return await track("P-1")
    except RuntimeError:
        trajectory.current_run().finish("Tracking is down, sorry.")
""",
        [],
    ),
}


@pytest.fixture
def replay(tmp_path, cli):
    def replay(source, script, *options, live=None, entry="support", **variables):
        (tmp_path / "agent.py").write_text(COMMON + source)
        if script is not None:
            recording = record(tmp_path, script, f"agent:{entry}", TASK, own_run=entry == "support")
            assert recording.code == 0, recording.err
            (tmp_path / "ran.txt").unlink(missing_ok=True)
            (tmp_path / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout)
        words = ["replay", "cases.jsonl", "--agent", "agent:support", "--json", *options]
        done = command(tmp_path, live, *words, *["--model-replies"] * (live is None), **variables)
        assert not (tmp_path / "ran.txt").exists()
        return done

    return replay


@pytest.mark.parametrize("name", AGENTS)
def test_an_unchanged_agent_replays_as_it_went_and_nothing_runs(name, replay):
    result = replay(*AGENTS[name]).result
    assert (result["problems"], result["diff"]["steps"], result["diff"]["changes"]) == ([], [], [])


def test_a_tool_that_was_only_offered_does_not_run_whatever_its_name(replay):
    source, script = AGENTS["a tool that asks for a retry, with an answer tool's name"]
    assert "no answer for final_result" in replay(source, [DONE], live=script).result["problems"][0]


def test_a_replay_shows_its_steps_with_the_frameworks_telemetry_off(replay):
    source = PYDANTIC_AI + 'agent = Agent("openai:gpt-4o-mini", tools=[lookup_order, refund])'
    replay(source, [FIND, REFUND, DONE])
    result = replay(source.replace("Agent.instrument_all()", ""), None).result
    assert (result["problems"], result["diff"]["b"]["steps"]) == ([], 5)
    assert result["diff"]["steps"] == []


def test_a_client_that_is_made_at_import_serves_every_live_case(replay, tmp_path):
    source = PYDANTIC_AI + 'agent = Agent("openai:gpt-4o-mini")\n'
    replay(source, [DONE])
    for how in ("", "support = lambda task: agent.run_sync(task).output"):
        done = replay(source + how, None, "--repeat", 6, live=lambda request: DONE)
        assert (done.result["passes"], len(done.requests)) == (6, 6)


PAUSING = {
    "pydantic-ai": PYDANTIC_AI
    + """
guarded = Tool(refund, requires_approval=True)
agent = Agent("openai:gpt-4o-mini", tools=[guarded], output_type=[str, DeferredToolRequests])
def support(task):
    with trajectory.run(task, run_id="4471"):
        return agent.run_sync(task)
def decide(paused, granted):
    results = paused.output.build_results(approvals={paused.output.approvals[0].tool_call_id: granted})
    with trajectory.run(run_id="4471"):
        agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results)
""",
    "langgraph": LANGCHAIN
    + """
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
asking = HumanInTheLoopMiddleware({"refund": True})
agent = create_agent("openai:gpt-4o-mini", [refund], middleware=[asking], checkpointer=InMemorySaver())
THREAD = {"configurable": {"thread_id": "7"}}
def support(task):
    with trajectory.run(task, run_id="4471"):
        return agent.invoke({"messages": [("user", task)]}, THREAD)
def decide(paused, granted):
    with trajectory.run(run_id="4471"):
        agent.invoke(Command(resume={"decisions": [{"type": "approve" if granted else "reject"}]}), THREAD)
""",
    "openai agents": OPENAI_AGENTS
    + """
from agents import trace
agent = Agent("a", model="gpt-4o-mini", tools=[function_tool(refund, needs_approval=True)])
def support(task):
    with trajectory.run(task, run_id="4471"), trace("support"):
        return Runner.run_sync(agent, task)
def decide(paused, granted):
    state = paused.to_state()
    (state.approve if granted else state.reject)(paused.interruptions[0])
    with trajectory.run(run_id="4471"), trace("support"):
        Runner.run_sync(agent, state)
""",
}
DECIDING = """
def resume(paused, approval):
    decide(paused, approval.decision == "granted")
def production(task):
    decide(support(task), {})
"""


@pytest.mark.parametrize(
    ("framework", "granted"),
    [*((name, True) for name in PAUSING), ("pydantic-ai", False), ("openai agents", False)],
)
def test_a_frameworks_pause_is_resumed_with_the_recorded_decision(framework, granted, replay):
    source, script = (
        PAUSING[framework] + DECIDING.format(granted),
        [REFUND, DONE if granted else says("The refund was declined.")],
    )
    assert replay(source, script, entry="production").result["change"] == "still passing"
    result = replay(source, None, "--resume", "agent:resume").result
    assert (result["problems"], result["diff"]["steps"]) == ([], [])
