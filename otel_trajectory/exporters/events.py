"""The log events that tell of a run: its trajectory, its verdicts, and its erasure."""

from __future__ import annotations

import time
from itertools import islice
from typing import Any

import msgspec

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.model.query import Verdict, epoch_microseconds
from otel_trajectory.model.span import Log
from otel_trajectory.model.trajectory import Gap, Trajectory

# Each pair is the longest text and the longest list that are kept. Texts give way before steps do.
# None is so low that it would cut a timestamp, an id or the fields of a step.
_LIMITS = ((16_384, 4096), (2048, 4096), (256, 4096), (256, 512), (64, 64))

# With its attributes, an event stays under a megabyte, which is also the most that Kafka takes by default.
MAX_BODY_BYTES = 900_000
MAX_ATTRIBUTE_LENGTH = 1024


def json_within(trajectory: Trajectory, most_bytes: int) -> bytes:
    """Always a valid trajectory with the run's own totals. If anything was cut, a gap says what."""
    text = trajectory.model_dump_json().encode()
    if len(text) <= most_bytes:
        return text
    whole = msgspec.json.decode(text)
    for characters, items in _LIMITS:
        loss = f"texts stop at {characters} characters and lists at {items} items"
        text = _marked(_cut(whole, characters, items), trajectory, loss)
        if len(text) <= most_bytes:
            return text
    bare = whole | {"steps": [], "goal": {}, "attributes": {}, "labels": {}, "gaps": []}
    return _marked(_cut(bare, *_LIMITS[-1]), trajectory, "its goal and steps are left out")


def _marked(fields: dict[str, Any], trajectory: Trajectory, loss: str) -> bytes:
    gap = Gap(kind="shortened", message=f"Too large to export whole, so {loss}. The store has all of it.")
    gaps = [*fields["gaps"], gap.model_dump()]
    return msgspec.json.encode(fields | {"run_id": trajectory.run_id, "gaps": gaps})


def _cut(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else value[:characters] + "…"
    if isinstance(value, list):
        # How a run began and how it ended say more than its middle.
        kept = value if len(value) <= items else value[: items // 2] + value[-items // 2 :]
        return [_cut(item, characters, items) for item in kept]
    if isinstance(value, dict):
        return {key[:characters]: _cut(item, characters, items) for key, item in islice(value.items(), items)}
    return value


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
    body = json_within(trajectory, MAX_BODY_BYTES).decode()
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
        key: value[:MAX_ATTRIBUTE_LENGTH] if isinstance(value, str) else value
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
