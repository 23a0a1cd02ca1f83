"""The log events that tell of a run: its trajectory, its verdicts, and its erasure."""

from __future__ import annotations

import time
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.exporters.shortening import json_within
from otel_trajectory.model.query import epoch_microseconds
from otel_trajectory.model.span import Log
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.model.verdict import Verdict

# With its attributes, an event stays under a megabyte, which is also the most that Kafka takes by default.
MOST_BODY_BYTES = 900_000
LONGEST_ATTRIBUTE = 1024


def trajectory_event(trajectory: Trajectory) -> Log:
    termination, usage = trajectory.termination, trajectory.usage
    attributes = {
        semconv.AGENT_NAME: trajectory.agent,
        semconv.CONVERSATION_ID: trajectory.conversation_id,
        semconv.TERMINATION_REASON: termination and termination.reason,
        semconv.TERMINATION_SOURCE: termination and termination.source,
        semconv.TERMINATION_CAUSE: termination and termination.cause,
        semconv.TOTAL_STEPS: sum(map(counts_as_step, trajectory.walk())),
        semconv.TOTAL_INPUT_TOKENS: usage.input_tokens,
        semconv.TOTAL_OUTPUT_TOKENS: usage.output_tokens,
        semconv.TOTAL_COST_USD: usage.cost_usd,
    }
    body = json_within(trajectory, MOST_BODY_BYTES).decode()
    return _event_of(trajectory, semconv.TRAJECTORY_EVENT, body, attributes)


def verdict_event(trajectory: Trajectory, verdict: Verdict) -> Log:
    attributes = {
        semconv.EVALUATION_NAME: verdict.check,
        semconv.EVALUATION_LABEL: verdict.verdict,
        # A reason quotes the run, and a sampled-out run leaves without its content.
        semconv.EVALUATION_EXPLANATION: None if trajectory.sampled_out else verdict.reason,
    }
    return _event_of(trajectory, semconv.EVALUATION_EVENT, None, attributes)


def forgotten_event(run_id: str) -> Log:
    return Log(None, None, time.time_ns(), semconv.FORGOTTEN_EVENT, None, {semconv.RUN_ID: run_id})


def _event_of(trajectory: Trajectory, name: str, body: str | None, attributes: dict[str, Any]) -> Log:
    """An event on the span of the last attempt that ended, dated at that end."""
    attempt = [attempt for attempt in trajectory.attempts if attempt.termination][-1]
    known = {
        key: value[:LONGEST_ATTRIBUTE] if isinstance(value, str) else value
        for key, value in attributes.items()
        if value is not None
    }
    return Log(
        trace_id=attempt.trace_ids[0] if attempt.trace_ids else None,
        span_id=attempt.span_id,
        time=epoch_microseconds(attempt.ended_at) * 1000 if attempt.ended_at else time.time_ns(),
        event_name=name,
        body=body,
        attributes={semconv.RUN_ID: trajectory.run_id, semconv.REVISION: trajectory.revision, **known},
    )
