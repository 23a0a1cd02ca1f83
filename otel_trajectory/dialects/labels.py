"""Labels, which are GenAI's evaluation events with a few attributes of ours."""

from __future__ import annotations

from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.values import first, flag, mapping, message_text, plain, text
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import FAILURE_CLASS, JUDGEMENT, Feedback, Record
from otel_trajectory.model.span import Attributes


def read_label(attributes: Attributes, record: Record) -> bool:
    """Make this the record of the label that an evaluation gives, and return whether it gives one."""
    get = attributes.get
    record.kind, record.name = "label", text(get(semconv.EVALUATION_NAME))
    if record.name is None and (source := text(get(semconv.KIND))) in (JUDGEMENT, FAILURE_CLASS):
        record.source, record.result = source, plain(mapping(get(semconv.EVALUATION_EXPLANATION)))
        return bool(record.result)
    record.result = plain(first(attributes, semconv.EVALUATION_LABEL, semconv.EVALUATION_SCORE))
    record.response_id = text(get(semconv.RESPONSE_ID))
    feedback = Feedback(
        good=flag(get(semconv.LABEL_GOOD)),
        by=text(first(attributes, semconv.LABEL_BY, "gen_ai.evaluator.name", "enduser.id", "user.id")),
        comment=message_text(get(semconv.EVALUATION_EXPLANATION)),
        step=text(get(semconv.LABEL_STEP)),
    )
    record.feedback = feedback if feedback != Feedback() else None
    return record.name is not None and record.result is not None


def label_attributes(record: Record) -> dict[str, Any]:
    """The attributes that `read_label` reads as this label."""
    if record.name is None:  # a judgement or a failure class, from an export
        whole = to_json(record.result)
        return {
            semconv.RUN_ID: record.run_id,
            semconv.KIND: record.source,
            semconv.EVALUATION_EXPLANATION: whole,
        }
    said = record.feedback or Feedback()
    holder = semconv.EVALUATION_SCORE if type(record.result) in (int, float) else semconv.EVALUATION_LABEL
    values = {
        semconv.RUN_ID: record.run_id,
        semconv.EVALUATION_NAME: record.name,
        holder: record.result,
        semconv.EVALUATION_EXPLANATION: said.comment,
        semconv.LABEL_GOOD: said.good,
        semconv.LABEL_BY: said.by,
        semconv.LABEL_STEP: said.step,
        semconv.RESPONSE_ID: record.response_id,
    }
    return {name: value for name, value in values.items() if value is not None}
