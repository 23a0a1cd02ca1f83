"""Messages in the shape of the GenAI conventions."""


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks(*calls):
    """An assistant message of calls, each `(id, name, arguments)`."""
    parts = [{"type": "tool_call", "id": id_, "name": name, "arguments": given} for id_, name, given in calls]
    return {"role": "assistant", "parts": parts}


def result(call_id, value):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": value}]}
