"""CrewAI, which was run under OpenInference."""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import ErrorRule, Framework
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, MAX_STEPS
from otel_trajectory.dialects.values import count, mapping, numbered, structure, text
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.kind == "agent":
        record.task = text(mapping(get("output.value")).get("description")) or record.task
        record.max_turns = count(mapping(mapping(get("input.value")).get("agent")).get("max_iter"))
    elif tasks := numbered(structure(get("crew_tasks"), record)):
        record.task = text(mapping(tasks[0]).get("description"))


FRAMEWORK = Framework(
    scopes={"crewai": _amend},
    packages=("crewai",),
    errors=(
        ErrorRule("HumanFeedbackPending", AWAITING_APPROVAL),
        ErrorRule("ToolUsageLimitExceededError", MAX_STEPS),
    ),
    limit_prompt=r"\s*Now it's time you MUST give your absolute best final answer\.",
    answer_scaffolding=r"Thought: .*?\nFinal Answer: ",
)
