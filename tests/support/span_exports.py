"""One small run as each platform exports it: a model call, a tool that fails, and an answer."""

import base64
import json
import uuid

from support.span_files import TRACE, asks, result, said

TASK, ANSWER = said("user", "Where is A-17?"), said("assistant", "I cannot tell.")
ASKS = asks(("c1", "lookup", {"order": "A-17"}))
USAGE = {"prompt_tokens": 10, "completion_tokens": 2}
# Each span's number, name, type, input and output. The first is the parent of the others.
STEPS = [
    (1, "support", "agent", TASK["content"], ANSWER["content"]),
    (2, "chat", "llm", {"messages": [TASK]}, {"choices": [{"message": ASKS}]}),
    (3, "lookup", "tool", {"order": "A-17"}, None),
    (4, "chat", "llm", {"messages": [TASK, ASKS, result("c1", "Down.")]}, {"choices": [{"message": ANSWER}]}),
]


def seconds(number):
    """When a span starts and ends."""
    return 1_767_344_400 + 2 * number, 1_767_344_401 + (20 if number == 1 else 2 * number)


def iso(number):
    return [f"2026-01-02T09:00:{each - 1_767_344_400:02}Z" for each in seconds(number)]


def hex_id(number):
    return f"{number:016x}" if number else None


def genai(name, kind, given, returned):
    if kind == "llm":
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(given["messages"]),
            "gen_ai.output.messages": json.dumps([returned["choices"][0]["message"]]),
            **{f"gen_ai.usage.{key}": value for key, value in USAGE.items()},
        }
    if kind == "tool":
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps(given),
        }
    return {"gen_ai.operation.name": "invoke_agent"}


def python_console(number, name, kind, given, returned):
    return {
        "name": name,
        "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{hex_id(number)}"},
        "parent_id": None if number == 1 else f"0x{hex_id(1)}",
        "kind": "SpanKind.INTERNAL",
        **dict(zip(("start_time", "end_time"), iso(number), strict=True)),
        "status": {"status_code": "ERROR", "description": "Down."}
        if kind == "tool"
        else {"status_code": "UNSET"},
        "attributes": genai(name, kind, given, returned),
    }


def javascript(number, name, kind, given, returned):
    return {
        "name": name,
        "_spanContext": {"traceId": TRACE, "spanId": hex_id(number)},
        "parentSpanContext": None if number == 1 else {"spanId": hex_id(1)},
        **{key: [each, 0] for key, each in zip(("startTime", "endTime"), seconds(number), strict=True)},
        "status": {"code": 2, "message": "Down."} if kind == "tool" else {"code": 0},
        "attributes": genai(name, kind, given, returned),
        "resource": {"_rawAttributes": [["service.name", "shop"]]},
    }


def with_integer_ids(number, *rest):
    ids = {
        "context": {"trace_id": int(TRACE, 16), "span_id": number},
        "parent": {"span_id": None if number == 1 else 1},
    }
    return python_console(number, *rest) | ids | {"parent_id": None}


def phoenix_frame_row(number, name, kind, given, returned):
    messages = [{f"message.{key}": value for key, value in TASK.items()}]
    return {
        "name": name,
        "span_kind": kind.upper(),
        "context.trace_id": TRACE,
        "context.span_id": hex_id(number),
        "parent_id": hex_id(int(number > 1)),
        **{key: each * 1000 for key, each in zip(("start_time", "end_time"), seconds(number), strict=True)},
        "status_code": "ERROR" if kind == "tool" else "OK",
        "status_message": "Down." if kind == "tool" else "",
        "attributes.input.value": json.dumps(given),
        "attributes.output.value": returned and json.dumps(returned),
        "attributes.llm.input_messages": messages if kind == "llm" else None,
        "attributes.llm.token_count": {"prompt": 10.0, "completion": 2.0} if kind == "llm" else None,
    }


def langfuse(number, name, kind, given, returned):
    return {
        "id": f"observation-{number}",
        "traceId": "any text",
        "parentObservationId": None if number == 1 else "observation-1",
        "type": "GENERATION" if kind == "llm" else kind.upper(),
        "name": name,
        **dict(zip(("startTime", "endTime"), iso(number), strict=True)),
        "input": json.dumps(given),
        "output": returned,
        "usageDetails": {"input": 10, "output": 2} if kind == "llm" else {},
        **({"level": "ERROR", "statusMessage": "Down."} if kind == "tool" else {}),
    }


def langsmith(number, name, kind, given, returned):
    return {
        "id": str(uuid.UUID(int=2**127 + number)),  # which begin alike, as ids made from a time do
        "trace_id": str(uuid.UUID(int=2**127 + 1)),
        "parent_run_id": None if number == 1 else str(uuid.UUID(int=2**127 + 1)),
        "run_type": "chain" if kind == "agent" else kind,
        "name": name,
        **dict(zip(("start_time", "end_time"), iso(number), strict=True)),
        "inputs": {"input": given} if kind == "agent" else given,
        "outputs": {"output": returned} if kind == "agent" else returned,
        "error": "Down." if kind == "tool" else None,
        **(USAGE if kind == "llm" else {}),
    }


def mlflow(number, name, kind, given, returned):
    def encoded(hex_digits):
        return hex_digits and base64.b64encode(bytes.fromhex(hex_digits)).decode()

    values = {
        "spanType": kind.upper(),
        "spanInputs": given,
        "spanOutputs": returned,
        "chat.tokenUsage": USAGE if kind == "llm" else None,
    }
    return {
        "trace_id": encoded(TRACE),
        "span_id": encoded(hex_id(number)),
        "parent_span_id": encoded(hex_id(int(number > 1))),
        "name": name,
        **{
            f"{key}_time_unix_nano": each * 10**9
            for key, each in zip(("start", "end"), seconds(number), strict=True)
        },
        "status": {"code": "STATUS_CODE_ERROR", "message": "Down."} if kind == "tool" else {},
        "attributes": {f"mlflow.{key}": json.dumps(value) for key, value in values.items() if value},
    }


def spans(spelling):
    return [spelling(*step) for step in STEPS]


_ROWS, _RUNS = spans(phoenix_frame_row), spans(langsmith)
EXPORTS = {
    "python console": spans(python_console),
    "javascript": spans(javascript),
    "integer ids": {"spans": spans(with_integer_ids)},
    "phoenix rows": _ROWS,
    "phoenix columns": {name: {str(n): row[name] for n, row in enumerate(_ROWS)} for name in _ROWS[0]},
    "langfuse": {
        "trace": {"sessionId": "visit-1", "scores": [{"name": "helpful", "value": 0, "comment": "No"}]},
        "observations": spans(langfuse),
    },
    "langfuse api": {"data": spans(langfuse)},
    "langsmith": _RUNS,
    "langsmith tree": _RUNS[0] | {"child_runs": _RUNS[1:]},
    "mlflow": {
        "info": {
            "trace_metadata": {"mlflow.trace.session": "visit-1"},
            "assessments": [{"assessment_name": "helpful", "feedback": {"value": False}, "rationale": "No"}],
        },
        "data": {"spans": spans(mlflow)},
    },
}
