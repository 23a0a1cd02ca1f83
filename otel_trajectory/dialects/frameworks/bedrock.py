"""Amazon Bedrock's clients.

OpenTelemetry contrib records no reasoning in their replies.
"""

from __future__ import annotations

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.stops import GUARDRAIL
from otel_trajectory.dialects.values import count, mapping
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    """Add cached tokens to the input, which these emitters leave out, and split off reasoning."""
    tokens, reply = record.tokens, record.reply
    if (
        tokens is not None
        and tokens.input
        and tokens.input == count(span.attributes.get(semconv.INPUT_TOKENS))
    ):
        tokens.input += tokens.cached_input + tokens.cache_write
    for message in (reply, *(record.prompt.messages if record.prompt else ())):
        if message is not None and message.text and message.text.startswith('{"reasoningContent"'):
            block, _, said = message.text.partition("\n")
            thought = read_reply({"role": "assistant", "parts": [mapping(block)]})
            message.text, message.reasoning = said or None, thought.reasoning if thought else None


FRAMEWORK = Framework(
    scopes={"opentelemetry.instrumentation.bedrock": _amend, "botocore.bedrock": _amend},
    finish_reasons={"guardrail_intervened": GUARDRAIL},
)
