import json

from mcp import Client
from mcp.server import MCPServer
from openai import AsyncOpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor

from support.stacks import shop

OpenAIInstrumentor().instrument()
client, server = AsyncOpenAI(), MCPServer("shop")
for function in shop.TOOLS:
    server.tool()(function)


async def ask(messages, tools):
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
    if not shop.STREAM:
        return (await client.chat.completions.create(**request)).choices[0].message
    async with client.chat.completions.stream(**request) as stream:
        return (await stream.get_final_completion()).choices[0].message


async def support(task):
    messages = [{"role": "system", "content": shop.prompt()}, {"role": "user", "content": task}]
    async with Client(server) as tools:
        schemas = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.input_schema},
            }
            for t in (await tools.list_tools()).tools
        ]
        while (message := await ask(messages, schemas)).tool_calls:
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = await tools.call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})
    return message.content
