"""Adds what was said of a run to its trajectory: labels, judgements and its failure class."""

from __future__ import annotations

from contextlib import suppress

from pydantic import ValidationError

from otel_trajectory.folding.timeline import date_of
from otel_trajectory.model.json_values import digest
from otel_trajectory.model.labels import is_good
from otel_trajectory.model.record import FAILURE_CLASS, JUDGEMENT, Feedback, Record
from otel_trajectory.model.trajectory import CallStep, FailureClass, Judgement, Label, Step, Trajectory


def annotate(run: Trajectory, records: list[Record]) -> None:
    """Apply label records, which are oldest first."""
    _add_labels(run, [record for record in records if record.name])
    judgements = []
    for record in records:
        with suppress(ValidationError):  # a detector that failed has withheld it
            if record.name is None and record.source == JUDGEMENT:
                judgements.append(Judgement.model_validate(record.result))
            elif record.name is None and record.source == FAILURE_CLASS:
                run.failure_class = FailureClass.model_validate(record.result)
    if judgements:
        content = content_digest(run)
        run.judgements = run.judgements + [each for each in judgements if each.content == content]


def content_digest(run: Trajectory) -> str:
    """A digest of what a run was asked, did and answered. Labels, prices and judgements do not change it."""
    ending = run.termination and run.termination.reason
    return digest([run.goal.task, run.answer, ending, [_content_of(step) for step in run.walk()]])


def _content_of(step: Step) -> list[object]:
    content: list[object] = [step.id, step.status, getattr(step, "message", None)]
    if isinstance(step, CallStep):
        content += [step.action and step.action.arguments, step.observation and step.observation.content]
    return content


def _add_labels(run: Trajectory, records: list[Record]) -> None:
    has_steps = any(record.feedback and record.feedback.step for record in records)
    step_ids = {number: step.id for number, step in run.numbered()} if has_steps else {}
    run.feedback = run.feedback or run.current_labels()  # a stub may have only their values
    for record in records:
        name, said = record.name or "", record.feedback or Feedback()
        label = Label(
            name=name,
            value=record.result,
            good=is_good(name, record.result) if said.good is None else said.good,
            by=said.by,
            comment=said.comment,
            step=step_ids.get(said.step or "", said.step),
            at=date_of(record.start),
        )
        run.feedback.append(label)
    run.labels = {label.name: label.value for label in run.current_labels()}
