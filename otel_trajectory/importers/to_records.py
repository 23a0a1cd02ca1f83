"""Converts a run that a chat log, an ATIF document or an export describes into records.

Ids come from content. A step's id depends on all that led to it and on nothing after it, so ingesting a run
twice adds nothing, and ingesting a log that has grown adds only its new steps. The digests are of the values
as the file has them, so they do not change when the dialects learn to read a value better.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects.tokens import read_tokens
from otel_trajectory.dialects.values import amount, bounded_run_id, plain
from otel_trajectory.dialects.writer import content_attributes
from otel_trajectory.importers.inputs import Sent, call_of, inputs_of, message_of
from otel_trajectory.importers.values import derived_id, read_values
from otel_trajectory.model.labels import is_good
from otel_trajectory.model.query import epoch_microseconds
from otel_trajectory.model.record import (
    FAILURE_CLASS,
    JUDGEMENT,
    Event,
    Failure,
    Feedback,
    Message,
    Prompt,
    Record,
    RecordKind,
    Stop,
    ToolCall,
    ToolDefinition,
)
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.model.trajectory import (
    Action,
    Attempt,
    CallStep,
    CostStep,
    DelegationStep,
    Judgement,
    Label,
    ModelStep,
    Step,
    Termination,
    ToolStep,
    Trajectory,
    Usage,
)
from otel_trajectory.otlp.ids import SPAN_ID_DIGITS, TRACE_ID_DIGITS, checked_time, optional_id

_TICKS_PER_PART = 10**9
# What a step had in the first release, without its times. A newer field must not change an id.
_IN_IDS = (
    "id attempt trace_id span_id within status error kind model provider reasoning message finish_reason "
    "retry_of fallback_from action observation requested_by handoff run name allowed decision by call_id "
    "attributes usage"
)


def to_records(run: Trajectory, part: int = 0) -> list[Record]:
    """The records that fold into `run`. `part` orders the files of one run that have no times.

    What the trajectory leaves unset, such as a call's status or the termination, is left to be inferred.
    Raises `ValueError` for an id or a time that no span could have.
    """
    attempts = run.attempts or [Attempt(number=1, termination=run.termination)]
    numbers, by_attempt = {attempt.number for attempt in attempts}, defaultdict(list)
    for step in run.steps:
        by_attempt[step.attempt if step.attempt in numbers else attempts[-1].number].append(step)
    opening, requests, records = _opening_id(run), _requests(run), []
    inputs, goal = inputs_of(run, f"{opening}.{part}"), _start_record(run)
    for position, attempt in enumerate(attempts):
        goal = replace(goal, task=attempt.task or goal.task)
        writer = _AttemptWriter(run, attempt, derived_id(TRACE_ID_DIGITS, opening, part, position), inputs)
        records += writer.write(replace(goal), by_attempt.pop(attempt.number, []), requests, part + position)
    return records


def _opening_id(run: Trajectory) -> str:
    """An id that tells apart two logs with one run id, and stays the same as a log grows."""
    fields = set(_IN_IDS.split())
    first = [(s.model_dump(mode="json", include=fields), _nanoseconds(s.started_at)) for s in run.steps[:1]]
    return derived_id(TRACE_ID_DIGITS, run.run_id, content_attributes(_start_record(run)), first)


def _requests(run: Trajectory) -> dict[str, list[ToolCall]]:
    """The calls that each model step asked for, by its id."""
    requests = defaultdict(list)
    for step in run.steps:
        if isinstance(step, CallStep) and step.requested_by and step.action:
            requests[step.requested_by].append(call_of(step.action))
    return requests


class _AttemptWriter:
    """Gives the records of one attempt their ids and times, and their places in its tree."""

    def __init__(self, run: Trajectory, attempt: Attempt, seed: str, inputs: dict[int, Sent]) -> None:
        self._run, self._attempt, self._seed, self._inputs = run, attempt, seed, inputs
        self._trace_id = optional_id(next(iter(attempt.trace_ids), None), TRACE_ID_DIGITS) or seed
        self._attempt_id = (self._trace_id if run.imported else seed)[:SPAN_ID_DIGITS]
        self._run_id = bounded_run_id(run.run_id) or None
        self._subrun_id: str | None = None
        self._records: list[Record] = []
        self._used_ids: set[str] = set()
        self._now = 0

    def write(
        self, goal: Record, steps: list[Step], requests: dict[str, list[ToolCall]], part: int
    ) -> list[Record]:
        run, attempt = self._run, self._attempt
        is_last = not run.attempts or attempt is run.attempts[-1]
        moments = [attempt.started_at, *(step.started_at for step in steps)]
        first_time = next(filter(None, map(_nanoseconds, moments)), 0)
        # Of a log ingested both before its first reply and after, the second is the later attempt.
        start = self._now = first_time or part * _TICKS_PER_PART + (10 if steps else 1)
        span_id = self._new_id(attempt.span_id, self._seed)
        self._add_steps(goal, span_id, steps, requests)
        if is_last:
            self._add_gaps(run, span_id)
        if attempt.termination or not run.attempts:  # or else it was still running
            end = max(_nanoseconds(attempt.ended_at), 1 + max(record.end for record in self._records))
            end = end if first_time or not steps else (part + 1) * _TICKS_PER_PART
            record = _run_record(run, attempt.termination, is_last)
            if not run.attempts:  # a log, of which a longer copy may come, or another that begins alike
                settled = (each for each in self._records if each.status != "unfinished" and not each.gaps)
                record.step_ids = tuple(each.span_id for each in settled)
            self._add(record, span_id, None, start, end)
        for position, label in enumerate(_labels(run) if is_last else ()):
            self._add_label(label, span_id, _nanoseconds(label.at) or position + 1)
        for time, finding in enumerate(
            filter(None, [*run.judgements, run.failure_class]) if is_last else (), 1
        ):
            record = Record("label", self._trace_id, span_id, None, time, time, run_id=self._run_id)
            record.source = JUDGEMENT if isinstance(finding, Judgement) else FAILURE_CLASS
            self._records.append(replace(record, result=finding.model_dump(mode="json")))
        return self._records

    def _add_label(self, label: Label, span_id: str, time: int) -> None:
        record = Record("label", self._trace_id, span_id, None, time, time, run_id=self._run_id)
        record.name, record.result = label.name, plain(label.value)
        good = None if label.good == is_good(label.name, label.value) else label.good
        said = Feedback(good, label.by, label.comment, label.step and self._step_numbers.get(label.step))
        record.feedback = None if said == Feedback() else said
        self._records.append(record)

    @cached_property
    def _step_numbers(self) -> dict[str, str]:
        """A label names its step by number here, because a step may come back with another id."""
        return {step.id: number for number, step in self._run.numbered()}

    def _add_steps(
        self, goal: Record, parent_id: str, steps: list[Step], requests: dict[str, list[ToolCall]]
    ) -> None:
        self._add(goal, self._new_id(None, parent_id, "start"), parent_id, self._now, self._now)
        cause = parent_id
        for position, step in enumerate(steps):
            if isinstance(step, CallStep):
                self._add_call(step, parent_id, (cause, position))
                continue
            if isinstance(step, ModelStep):
                record = _model_record(step, requests.get(step.id, []))
                record.prompt, record.parameters = self._inputs.get(id(step), (None, None))
            else:
                record = _event_record(step)
            usage = _set_usage(record, step.usage) if isinstance(step, ModelStep | CostStep) else {}
            cause = self._new_id(step.span_id, cause, content_attributes(record) | usage)
            start = self._tick(step.started_at)
            self._add(record, cause, parent_id, start, max(start, _nanoseconds(step.ended_at)))

    def _add_call(self, step: CallStep, parent_id: str, cause: object) -> None:
        start = self._tick(step.started_at, may_go_back=step.requested_by is not None)
        if isinstance(step, ToolStep) and not step.model_fields_set & {"status", "observation"}:
            return  # asked for, and nothing more is known
        if step.action is None:
            self._add_sub_run(step, parent_id, cause)
            return
        record = _tool_record(step, step.action)
        span_id = self._new_id(step.span_id, cause, content_attributes(record))
        if isinstance(step, DelegationStep):
            self._add_sub_run(step, span_id, span_id)
        self._add(record, span_id, parent_id, start, max(start, _nanoseconds(step.ended_at) or self._now))

    def _add_sub_run(self, step: DelegationStep, parent_id: str, cause: object) -> None:
        run, outer = step.run, self._subrun_id
        span_id = self._new_id(run.attempts[0].span_id if run.attempts else None, cause, "sub-run")
        called_from = (self._trace_id, parent_id)
        origin = {"parent_subrun_id": outer, "called_from": called_from, "handoff": step.handoff}
        self._subrun_id = run.subrun_id or span_id
        start = self._tick(run.started_at)
        self._add_steps(replace(_start_record(run), **origin), span_id, run.steps, _requests(run))
        self._add_gaps(run, span_id)
        if run.termination or "termination" not in run.model_fields_set:
            record = replace(_run_record(run, run.termination, is_last=True), **origin)
            self._add(record, span_id, parent_id, start, max(self._tick(None), _nanoseconds(run.ended_at)))
        self._subrun_id = outer

    def _add_gaps(self, run: Trajectory, parent_id: str) -> None:
        for gap in run.gaps:
            record = _record("gap", gaps=((gap.kind, gap.message),))
            span_id = self._new_id(None, parent_id, content_attributes(record))
            self._add(record, span_id, parent_id, self._now, self._now)

    def _add(self, record: Record, span_id: str, parent_id: str | None, start: int, end: int) -> None:
        record.trace_id, record.span_id, record.parent_id = self._trace_id, span_id, parent_id
        record.run_id, record.subrun_id = self._run_id, self._subrun_id
        record.attempt_id, record.start, record.end = self._attempt_id, start, end
        read_values(record)
        self._records.append(record)

    def _tick(self, moment: datetime | None, may_go_back: bool = False) -> int:
        """The moment, or a nanosecond after the last if that keeps the order. Parallel calls need none."""
        time = _nanoseconds(moment)
        self._now = time if may_go_back and 0 < time <= self._now - 1000 else max(time, self._now + 1)
        return self._now

    def _new_id(self, original: str | None, *content: object) -> str:
        span_id = optional_id(original, SPAN_ID_DIGITS)
        if span_id is None or span_id in self._used_ids:
            span_id = derived_id(SPAN_ID_DIGITS, *content)
        self._used_ids.add(span_id)
        return span_id


def _record(kind: RecordKind, **fields: Any) -> Record:
    """A record that has no place yet."""
    return Record(kind, "", "", **fields)


def _start_record(run: Trajectory) -> Record:
    goal = run.goal
    tools = tuple(ToolDefinition(t.name, t.description, t.parameters, t.irreversible) for t in goal.tools)
    return _record(
        "start",
        name=run.agent,
        release=run.release,
        task=goal.task,
        conversation_id=run.conversation_id,
        prompt=Prompt(goal.system_prompt, tools, tuple(map(message_of, goal.history))),
        budget=goal.budget,
        replay_of=run.replay_of,
        started_by_run=run.started_by_run,
        attributes=run.attributes,
    )


def _run_record(run: Trajectory, stop: Termination | None, is_last: bool) -> Record:
    record = _record("run", name=run.agent, answer=run.answer if is_last else None)
    if stop:
        record.ending = Stop(stop.reason, stop.cause, stop.message, stop.source == "declared")
    if is_last and not any(map(_has_tokens, run.walk())):  # so the totals are all that is known
        _set_usage(record, run.usage)
    return record


def _model_record(step: ModelStep, calls: list[ToolCall]) -> Record:
    record = _record("model", name=step.agent, source=semconv.SCOPE, failure=_failure(step))
    record.requested_model, record.provider = step.requested_model or step.model, step.provider
    record.model = step.model if step.requested_model else None
    record.finish_reason = step.finish_reason
    calls = [*calls, call_of(step.answer_call)] if step.answer_call else calls
    if step.message or step.reasoning or calls:
        record.reply = Message("assistant", step.message, step.reasoning, tuple(calls))
    if step.status == "not_run":  # how a record says that the framework's own limit refused the call
        record.ending = Stop("budget_exhausted")
    return record


def _tool_record(step: CallStep, action: Action) -> Record:
    status = step.status if "status" in step.model_fields_set else None
    record = _record(
        "tool", source=semconv.SCOPE, call=call_of(action), status=status, failure=_failure(step)
    )
    record.exit_code = step.exit_code if isinstance(step, ToolStep) else None
    return _with_observation(record, step)


def _event_record(step: Any) -> Record:
    get = vars(step).get
    event = Event(step.kind, get("message"), get("allowed"), get("decision"), get("by"), get("call_id"))
    record = _record("event", name=get("name"), event=event, attributes=get("attributes"))
    record.failure = _failure(step)
    return _with_observation(record, step)


def _with_observation(record: Record, step: Step) -> Record:
    if observation := getattr(step, "observation", None):
        record.result, record.returned_null = observation.content, observation.content is None
        record.as_of = _nanoseconds(observation.as_of) or None
        record.max_age = amount(observation.max_age_seconds)
    return record


def _set_usage(record: Record, usage: Usage) -> dict[str, Any]:
    """Give the record its tokens and cost. Returns the figures as stated, which are part of a step's id."""
    stated = {
        semconv.INPUT_TOKENS: usage.input_tokens,
        semconv.OUTPUT_TOKENS: usage.output_tokens,
        semconv.CACHED_INPUT_TOKENS: usage.cached_input_tokens,
        semconv.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
        semconv.REASONING_TOKENS: usage.reasoning_tokens,
        semconv.COST_USD: usage.cost_usd,
    }
    record.cost_usd = amount(usage.cost_usd)
    if record.kind != "event" and (usage.input_tokens, usage.output_tokens) != (None, None):
        record.tokens = read_tokens(stated)
    return stated


def _has_tokens(step: Step) -> bool:
    usage = step.run.usage if isinstance(step, DelegationStep) else getattr(step, "usage", None)
    return usage is not None and (usage.input_tokens, usage.output_tokens) != (None, None)


def _failure(step: Step) -> Failure | None:
    if step.error:
        return Failure(step.error.type, step.error.message)
    return Failure() if step.status == "failed" else None


def _labels(run: Trajectory) -> list[Label]:
    """Those that have only a value, and then the history of the others."""
    known = {label.name for label in run.feedback}
    labels = [label for label in run.current_labels() if label.name not in known] + run.feedback
    return [label for label in labels if label.name]


def _nanoseconds(moment: datetime | None) -> int:
    """Zero if there is no time, or none that could be a real date."""
    if moment is None:
        return 0
    time = epoch_microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC)) * 1000
    return checked_time(time) if time >= UNTIMED_BEFORE else 0
