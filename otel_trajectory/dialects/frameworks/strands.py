"""Strands Agents.

Version 1.72 was run, in both conventions and also on Bedrock. It has no reasoning token counts. A call that a
hook cancels shows only by the hook's message, and one such as `User denied permission` reads as `not_run`.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, CANCELLED, MAX_STEPS, MAX_TOKENS
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if "strands.cancellation.type" in span.attributes:
        record.ending = CANCELLED


FRAMEWORK = Framework(
    scopes={"strands": _amend},
    packages=("strands",),
    errors=(
        ErrorRule("InterruptException", AWAITING_APPROVAL),
        ErrorRule("MaxTokensReachedException", MAX_TOKENS),
    ),
    finish_reasons={
        "interrupt": AWAITING_APPROVAL,
        "limit_turns": MAX_STEPS,
        "limit_total_tokens": MAX_TOKENS,
        "limit_output_tokens": MAX_TOKENS,
    },
    answer_result=r"Successfully validated .+ structured output$",
    tools=(
        BuiltinTool(
            "handoff",
            "handoff_to_agent",
            r"Transfer control to another agent in the swarm for specialized help\.",
            parameters=("agent_name", "message", "context"),
            fixed_name="handoff_to_agent",
            agent_parameter="agent_name",
        ),
    ),
)
