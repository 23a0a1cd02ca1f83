from strands import Agent, tool
from strands.models.openai import OpenAIModel

from support.stacks.shop import TOOLS, prompt

model = OpenAIModel(model_id="gpt-4o-mini")  # which always streams


def support(task):
    agent = Agent(model, tools=list(map(tool, TOOLS)), system_prompt=prompt(), callback_handler=None)
    return str(agent(task)).strip()
