"""smolagents.

Version 1.26 was run under OpenInference. After a model error the agent's span never ends, so the run has a
`missing_parent` gap. A `CodeAgent` calls tools from generated code, so no reply is named as asking for them.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.stops import MAX_STEPS
from otel_trajectory.dialects.values import count, mapping
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if record.kind == "agent":
        asked = mapping(span.attributes.get("input.value")).get("max_steps")
        record.max_turns = count(asked) or count(span.attributes.get("smolagents.max_steps"))


FRAMEWORK = Framework(
    scopes={"smolagents": _amend},
    packages=("smolagents",),
    errors=(ErrorRule("AgentMaxStepsError", MAX_STEPS),),
    tools=(
        BuiltinTool(
            "answer",
            "final_answer",
            r"Provides a final answer to the given problem\.$",
            parameters=("answer",),
            fixed_name="final_answer",
        ),
    ),
    answer_keys=("answer", "args"),  # generated code may pass the answer by position
    limit_answers=("Reached max steps.",),
)
