"""The run that every benchmark uses: 1 agent, 20 model and 20 tool spans of seeded, varied prose.

It needs only the standard library, so that it also runs in the peers' environments.
"""

import json
import re
from pydoc_data.topics import topics
from random import Random

ROUNDS = 20
SHAPES = {"new message only": False, "whole history": True}
TOOLS = ("search_docs", "read_page", "lookup_order", "list_files")

# The Python reference manual is real prose, with code and numbers in it, and is on every machine.
PROSE = re.sub(r"[-=*+|~]{3,}|\s+", " ", " ".join(topics[name] for name in sorted(topics)))


def prose(random, length):
    start = random.randrange(len(PROSE) - 2 * length)
    return PROSE[start : start + random.randint(length // 2, 3 * length // 2)]


def rounds_of(seed, count=ROUNDS):
    """The task, and for each round what the model said, the call that it made and the result."""
    random = Random(seed)
    task = prose(random, 200)
    return task, [
        (
            prose(random, 280),
            {
                "id": f"call_{random.getrandbits(64):016x}",
                "name": random.choice(TOOLS),
                "arguments": {"query": prose(random, 40)},
            },
            prose(random, 1050),
        )
        for _ in range(count)
    ]


def spans_of(seed, whole_history, rounds=ROUNDS):
    """The name and GenAI attributes of each span of one run, in the order that they end."""
    task, script = rounds_of(seed, rounds)
    messages = [{"role": "user", "parts": [{"type": "text", "content": task}]}]
    for number, (said, call, result) in enumerate(script):
        reply = {
            "role": "assistant",
            "parts": [{"type": "text", "content": said}, {"type": "tool_call", **call}],
        }
        chat = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.input.messages": json.dumps(messages if whole_history else messages[-1:]),
            "gen_ai.output.messages": json.dumps([reply]),
            "gen_ai.usage.input_tokens": 200 + 400 * number + len(said),
            "gen_ai.usage.output_tokens": len(said) // 4,
        }
        yield "chat gpt-4o", chat
        tool = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call["name"],
            "gen_ai.tool.call.id": call["id"],
            "gen_ai.tool.call.arguments": json.dumps(call["arguments"]),
            "gen_ai.tool.call.result": result,
        }
        yield f"execute_tool {call['name']}", tool
        response = {"type": "tool_call_response", "id": call["id"], "response": result}
        messages += [reply, {"role": "tool", "parts": [response]}]
    yield (
        "invoke_agent researcher",
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "researcher"},
    )
