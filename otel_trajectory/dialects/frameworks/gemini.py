"""Google's Gemini clients."""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.stops import FILTERED
from otel_trajectory.dialects.values import count
from otel_trajectory.model.record import Record, Stop
from otel_trajectory.model.span import Span

_FILTERS = ("safety", "recitation", "blocklist", "prohibited_content", "spii", "language")
_BAD_CALLS = ("malformed_function_call", "unexpected_tool_call")


def _amend(span: Span, record: Record) -> None:
    """Add thinking to the output, as it is billed. It shows here only in the total."""
    tokens, total = record.tokens, count(span.attributes.get("gen_ai.usage.total_tokens"))
    if tokens and total and tokens.input and tokens.output is not None and not tokens.reasoning:
        tokens.reasoning = max(total - tokens.input - tokens.output, 0)
        tokens.output += tokens.reasoning


FRAMEWORK = Framework(
    scopes={"google_generativeai": _amend},
    finish_reasons={
        **{kind + reason: FILTERED for reason in _FILTERS for kind in ("", "image_")},
        **{reason: Stop("error", reason) for reason in _BAD_CALLS},
    },
)
