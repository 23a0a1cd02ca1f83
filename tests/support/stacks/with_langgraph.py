from langchain.agents import create_agent
from openinference.instrumentation.langchain import LangChainInstrumentor

from support.stacks.shop import STREAM, TOOLS, prompt

LangChainInstrumentor().instrument()
agent = create_agent("openai:gpt-4o-mini", TOOLS, name="support", system_prompt=prompt())


async def streamed(given):
    return [state async for mode, state in agent.astream(given, stream_mode=["messages", "values"])][-1][
        "messages"
    ][-1].text


def support(task):
    given = {"messages": [("user", task)]}
    return streamed(given) if STREAM else agent.invoke(given)["messages"][-1].text
