import os

from anthropic import Anthropic
from openinference.instrumentation.anthropic import AnthropicInstrumentor

import otel_trajectory as trajectory
from otel_trajectory.recording.tool_spec import definition_of
from support.stacks import shop

AnthropicInstrumentor().instrument()
client = Anthropic()
SCHEMAS = [
    {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
    for each in map(definition_of, shop.TOOLS)
]
TOOLS = {function.__name__: function for function in shop.TOOLS}
if not os.environ.get("UNWRAPPED"):
    TOOLS = {name: trajectory.tool(function) for name, function in TOOLS.items()}  # the one added line


def ask(messages):
    request = {"model": "claude-sonnet-4-5", "max_tokens": 500, "system": shop.prompt(), "tools": SCHEMAS}
    if not shop.STREAM:
        return client.messages.create(messages=messages, **request)
    with client.messages.stream(messages=messages, **request) as stream:
        return stream.get_final_message()


def support(task):
    messages = [{"role": "user", "content": task}]
    while (reply := ask(messages)).stop_reason == "tool_use":
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": str(TOOLS[use.name](**use.input))}
            for use in reply.content
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return reply.content[0].text
