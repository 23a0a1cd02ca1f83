"""Small telemetry files in each form, and what reading them gives.

The messages here have the shape of OpenAI's chat logs. Those of the GenAI conventions are in `messages`.
"""

import io
import json

from otel_trajectory.dialects.writer import without_records
from otel_trajectory.importers.files import read_file
from otel_trajectory.model.span import Batch

TRACE = "0af7651916cd43dd8448eb211c80319c"
START = 1_800_000_000_000_000_000


def otlp_span(number, **fields):
    attributes = {"gen_ai.operation.name": "chat", "run.id": f"run-{number}", "note": "naïve 日本語 🙂"}
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "name": "chat",
        "startTimeUnixNano": str(START + number),
        "endTimeUnixNano": str(START + number + 1),
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
        **fields,
    }


def otlp_request(*spans):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {
        "resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "lib"}, "spans": spans}]}]
    }


def json_lines(*documents, **options):
    return "".join(json.dumps(document, ensure_ascii=False, **options) + "\n" for document in documents)


def read_all(data):
    """Everything in some bytes, text or JSON value, as one batch."""
    if not isinstance(data, bytes):
        data = (data if isinstance(data, str) else json.dumps(data)).encode()
    whole = Batch()
    for batch in map(without_records, read_file(io.BytesIO(data))):
        whole.spans += batch.spans
        whole.logs += batch.logs
        whole.rejected += batch.rejected
    return whole


def numbers(batch):
    return [int(span.span_id, 16) for span in batch.spans]


def asks(*calls, text=None):
    """An assistant's message with a call for each (id, name, arguments)."""
    return {
        "role": "assistant",
        "content": text,
        "tool_calls": [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for call_id, name, arguments in calls
        ],
    }


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def said(role, content):
    return {"role": role, "content": content}


CHAT = [
    said("system", "Be brief."),
    said("user", "Where is A-17?"),
    asks(("c1", "lookup_order", {"order_id": "A-17"})),
    result("c1", '{"state": "shipped"}'),
    said("assistant", "It has shipped."),
]
