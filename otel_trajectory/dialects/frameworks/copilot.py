"""GitHub's Copilot CLI, whose spans follow the GenAI conventions.

Version 1.0 was run. The cost is the list price, and not what Copilot charges.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if record.kind == "agent" and record.prompt and record.prompt.messages:
        said = record.prompt.messages[-1].text or ""
        if said.startswith("<current_datetime>"):
            record.task = said.partition("</current_datetime>")[2].partition("<system_reminder>")[0].strip()
        record.name = record.name or "copilot"


FRAMEWORK = Framework(scopes={"github.copilot": _amend})
