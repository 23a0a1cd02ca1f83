import json
import os

from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor

import otel_trajectory as trajectory
from otel_trajectory.recording.tool_spec import definition_of
from support.stacks import shop

OpenAIInstrumentor().instrument()
client = OpenAI()
SCHEMAS = [{"type": "function", "function": definition_of(function)} for function in shop.TOOLS]
TOOLS = {function.__name__: function for function in shop.TOOLS}
if not os.environ.get("UNWRAPPED"):
    TOOLS = {name: trajectory.tool(function) for name, function in TOOLS.items()}  # the one added line


def ask(messages, tools):
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
    if not shop.STREAM:
        return client.chat.completions.create(**request).choices[0].message
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion().choices[0].message


def support(task):
    messages = [{"role": "system", "content": shop.prompt()}, {"role": "user", "content": task}]
    while (message := ask(messages, SCHEMAS)).tool_calls:
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return message.content
