"""Agno.

It was run under OpenInference, which records no finish reason, and under OpenLLMetry, where a resume joins
only under a run id.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import ErrorRule, Framework
from otel_trajectory.dialects.stops import CANCELLED
from otel_trajectory.model.record import Failure, Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    """OpenLLMetry records a call's outcome only as the printed fields of Agno's result object."""
    if isinstance(record.result, str) and record.result.startswith("status='failure' result="):
        record.failure = record.failure or Failure(None, record.result)


FRAMEWORK = Framework(
    scopes={"instrumentation.agno": _amend},
    packages=("agno",),
    errors=(ErrorRule("RunCancelledException", CANCELLED),),
    printed_result=r"status='(success|failure)' result=",
)
