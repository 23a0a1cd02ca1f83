from pydantic_ai import Agent

from support.stacks.shop import STREAM, TOOLS, prompt

Agent.instrument_all()
agent = Agent("openai:gpt-4o-mini", name="support", instructions=prompt, tools=TOOLS)


async def support(task):
    if not STREAM:
        return (await agent.run(task)).output
    async with agent.run_stream(task) as result:
        return await result.get_output()
