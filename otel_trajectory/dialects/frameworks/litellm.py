"""LiteLLM's SDK and proxy.

The SDK 1.115 and the proxy 1.108 were run. They give model calls and their own cost. Tool calls are rebuilt
from the messages, and have no times.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.exchange import read_request, read_response
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.values import from_repr, parse
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span

_REQUEST_KEYS = ("messages", "contents", "input")
_RESPONSE_KEYS = ("choices", "candidates", "content", "output")


def _amend(span: Span, record: Record) -> None:
    """Read the provider's own request and response. Under an open span, nothing else is left of a call."""
    if span.name != "raw_gen_ai_request":
        return
    fields, provider = {}, None
    for key, value in span.attributes.items():
        if key.startswith("llm."):
            provider, _, name = key.removeprefix("llm.").partition(".")
            is_printed = isinstance(value, str) and value.startswith(("[", "{"))
            fields[name] = parse(value) or from_repr(value) if is_printed else value
    if "data" in fields or fields.keys().isdisjoint(_REQUEST_KEYS + _RESPONSE_KEYS):
        return  # an embedding, or a call without its content
    roles.as_model(span, record)
    record.provider = provider
    read_request(record, {name: value for name, value in fields.items() if name != "role"})
    if not fields.keys().isdisjoint(_RESPONSE_KEYS):
        read_response(record, fields)


FRAMEWORK = Framework(scopes={"litellm": _amend})
