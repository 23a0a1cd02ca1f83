from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from support.stacks.shop import STREAM, TOOLS, prompt

OpenAIAgentsInstrumentor().instrument()  # this also stops the SDK sending its traces to OpenAI
agent = Agent("support", instructions=prompt(), model="gpt-4o-mini", tools=list(map(function_tool, TOOLS)))


async def support(task):
    if not STREAM:
        return (await Runner.run(agent, task)).final_output
    result = Runner.run_streamed(agent, task)
    async for _ in result.stream_events():
        pass
    return result.final_output
