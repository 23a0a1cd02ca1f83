"""LlamaIndex and its workflows.

Version 0.14 was run under OpenInference. The spans name the agent's class, so pass `agent=` to `run`. Agents
stream by default, and then have no token counts unless the model is given
`additional_kwargs={"stream_options": {"include_usage": True}}`.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, CANCELLED, MAX_STEPS
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if record.kind == "model" and "._prepare" in span.name:  # it builds the request and sends nothing
        roles.as_infrastructure(record)


FRAMEWORK = Framework(
    scopes={"llama_index": _amend},
    packages=("llama_index", "workflows"),
    errors=(
        ErrorRule("WaitingForEvent", AWAITING_APPROVAL),
        ErrorRule("WorkflowCancelledByUser", CANCELLED),
        ErrorRule("WorkflowRuntimeError", MAX_STEPS, r".*Max iterations of \d+ reached!"),
    ),
    tools=(
        BuiltinTool(
            "handoff",
            "handoff",
            r"Useful for handing off to another agent\.\s+If you are currently not equipped",
            parameters=("to_agent", "reason"),
            fixed_name="handoff",
            agent_parameter="to_agent",
        ),
    ),
    limit_prompt=r"You have reached the maximum number of iterations \(\d+\)\.",
    answer_scaffolding=r"Thought: .*?\nAnswer: ",
)
