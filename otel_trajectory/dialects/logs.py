"""Log records: the content of a model call whose span has none, or a verdict on a run."""

from __future__ import annotations

from otel_trajectory import semconv
from otel_trajectory.dialects import events
from otel_trajectory.dialects.genai import read_message_attributes
from otel_trajectory.dialects.messages import merge_reply
from otel_trajectory.dialects.prompts import Conversations, prompt_of
from otel_trajectory.dialects.values import mapping, text
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Log


def read(log: Log, position: int, record: Record, conversations: Conversations) -> bool:
    """Fill in the record, and say whether the log record had anything for a trajectory."""
    name = log.event_name or text(log.attributes.get("event.name"))
    if name == semconv.EVALUATION_EVENT:
        return events.read_evaluation(log.attributes, record)
    if not log.span_id:
        return False
    if name == events.DETAILS:
        read_message_attributes({**mapping(log.body), **log.attributes}, record, conversations)
    elif name in events.ROLES:
        body = mapping(log.body) or events.event_body({"content": log.body, **log.attributes})
        messages = events.event_messages(name, body, record)
        if name == events.CHOICE:
            record.reply = merge_reply(messages)
        else:
            record.prompt, record.position = prompt_of(messages), position
    return record.prompt is not None or record.reply is not None
