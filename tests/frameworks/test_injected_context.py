"""A `tool` that a real framework wraps and gives its context to is one step, with the model's arguments."""

import os
import textwrap

import pytest

from support.agents import kinds, stop, stored
from support.recording import run_python
from support.scripted_openai import ScriptedOpenAI, calls, says

PYDANTIC_AI = """
    from pydantic_ai import Agent, RunContext, Tool
    if instrumented:
        Agent.instrument_all()

    @trajectory.tool(irreversible=True)
    async def refund(context: RunContext[str], order_id: str) -> str:
        '''Pay an order back.'''
        return f"Refunded {order_id}, {len(context.deps)}"

    tools = [Tool(refund)]
    work = lambda: Agent("openai-chat:gpt-4o", deps_type=str, tools=tools).run_sync("Refund", deps="injected")
"""
LANGGRAPH = """
    from typing import Annotated
    from langchain.agents import create_agent
    from langchain.tools import InjectedState, ToolRuntime, tool
    from langchain_core.runnables import RunnableConfig
    from openinference.instrumentation.langchain import LangChainInstrumentor
    if instrumented:
        LangChainInstrumentor().instrument()

    @tool
    @trajectory.tool(irreversible=True)
    def refund(
        order_id: str, runtime: ToolRuntime, state: Annotated[dict, InjectedState], config: RunnableConfig
    ) -> str:
        '''Pay an order back.'''
        assert state["messages"] and runtime.state
        return f"Refunded {order_id}, {len(config['configurable']['word'])}"

    tools = [refund]
    work = lambda: create_agent("openai:gpt-4o", tools).invoke(
        {"messages": [("user", "Refund")]}, {"configurable": {"word": "injected"}}
    )
"""
OPENAI_AGENTS = """
    from agents import Agent, RunContextWrapper, Runner, function_tool, set_trace_processors
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    set_trace_processors([])
    if instrumented:
        OpenAIAgentsInstrumentor().instrument()

    @function_tool
    @trajectory.tool(irreversible=True)
    def refund(context: RunContextWrapper[str], order_id: str) -> str:
        '''Pay an order back.'''
        return f"Refunded {order_id}, {len(context.context)}"

    tools = [refund]
    agent = Agent("support", model="gpt-4o", tools=tools)
    work = lambda: Runner.run_sync(agent, "Refund", context="injected")
"""
RUN = """
    with trajectory.run("Refund", run_id="4471", tools=tools, budget=trajectory.Budget(steps=9)) as run:
        work()
        print(json.loads(run.pause()["trajectory-account"])["spent"]["steps"])
"""


@pytest.mark.parametrize(
    "instrumented", [True, False], ids=["instrumented", "plain, with postponed annotations"]
)
@pytest.mark.parametrize(
    "agent", [PYDANTIC_AI, LANGGRAPH, OPENAI_AGENTS], ids=["pydantic-ai", "langgraph", "openai"]
)
def test_injected_context_is_not_an_argument(agent, instrumented, tmp_path):
    opening = "" if instrumented else "from __future__ import annotations\n"
    opening += f"import json, otel_trajectory as trajectory\ninstrumented = {instrumented}\n"
    (tmp_path / "program.py").write_text(opening + textwrap.dedent(agent + RUN))
    with ScriptedOpenAI([calls(("refund", {"order_id": "A-17"})), says("Done.")]) as api:
        counted = run_python(
            "trajectory.install(); import program", cwd=tmp_path, env=os.environ | api.environment
        )

    run = stored("4471")
    assert kinds(run) == (["model", "tool", "model"] if instrumented else ["tool"])
    assert int(counted) == len(run.steps)
    (step,) = [step for step in run.steps if step.kind == "tool"]
    assert (step.action.arguments, step.action.irreversible) == ({"order_id": "A-17"}, True)
    assert (step.action.call_id, step.observation.content) == ("call_1_0", "Refunded A-17, 8")
    (defined,) = run.goal.tools
    assert (defined.name, defined.description, defined.irreversible) == ("refund", "Pay an order back.", True)
    assert list(defined.parameters["properties"]) == ["order_id"]
    assert stop(run) == ("interrupted", "awaiting_approval")
