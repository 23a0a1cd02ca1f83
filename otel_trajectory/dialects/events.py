"""Reads the messages and evaluations that come as span events or log records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import dropwhile
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.labels import read_label
from otel_trajectory.dialects.messages import merge_reply, read_messages
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.values import first, mapping, numbered, parse, structure
from otel_trajectory.model.record import Message, Record, Role
from otel_trajectory.model.span import Attributes, Span

DETAILS = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
ROLES: dict[str, Role] = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
    CHOICE: "assistant",
}
_HIDDEN = "<elided>"  # what Google's emitters write while content capture is off
_PART_KEYS = frozenset({"type", "text", "toolUse", "toolResult", "reasoningContent", "image", "document"})


def read_span_messages(span: Span, record: Record) -> None:
    """Read the messages of the older conventions, which give each an event of its own."""
    _read_events(((event.name, event_body(event.attributes)) for event in span.events), record)


def read_listed_messages(listed: Any, record: Record) -> None:
    """Read the events that Logfire keeps in one attribute. Its last assistant messages may be the reply."""
    bodies = [mapping(item) for item in numbered(structure(listed, record))]
    names = [str(body.get("event.name")) for body in bodies]
    if CHOICE not in names and record.failure is None:
        given = len(list(dropwhile("gen_ai.assistant.message".__eq__, reversed(names))))
        names[given:] = [CHOICE] * (len(names) - given)
    _read_events(zip(names, bodies, strict=True), record)


def _read_events(named: Iterable[tuple[str, Attributes]], record: Record) -> None:
    given: list[Message] = []
    replies: list[Message] = []
    for name, body in named:
        if name in ROLES:
            (replies if name == CHOICE else given).extend(event_messages(name, body, record))
    if (prompt := prompt_of(tuple(given))) is not None:
        record.prompt = prompt.completed_by(record.prompt)
    record.reply = record.reply or merge_reply(replies)


def event_body(attributes: Attributes) -> Attributes:
    return mapping(attributes.get("gen_ai.event.content")) or attributes


def event_messages(name: str, body: Attributes, record: Record) -> tuple[Message, ...]:
    """The messages in one event. A choice also gives the record its finish reason."""
    if name == CHOICE:
        if body.get("index") not in (None, 0, "0"):
            return ()
        record.finish_reason = finish_reason(body.get("finish_reason")) or record.finish_reason
    inner = _blocks(first(body, "message", "content"), record)
    if inner == _HIDDEN:
        return ()
    if isinstance(inner, dict) and ("role" in inner or "parts" in inner or "message" in body):
        return read_messages(inner, ROLES[name])
    calls = structure(body.get("tool_calls"), record)
    return read_messages({**body, "role": ROLES[name], "content": inner, "tool_calls": calls}, ROLES[name])


def tool_content(span: Span) -> tuple[Any, Any]:
    """The arguments and the result that a tool span has as events."""
    arguments = result = None
    for event in span.events:
        if event.name == "gen_ai.tool.message":
            arguments = event.attributes.get("content")
        elif event.name == CHOICE:
            result = event.attributes.get("message")
        elif event.name == DETAILS:
            for message in read_messages(parse(str(event.attributes.get(semconv.INPUT_MESSAGES)))):
                arguments = message.calls[0].arguments if message.calls else arguments
            for message in read_messages(parse(str(event.attributes.get(semconv.OUTPUT_MESSAGES)))):
                result = message.result if message.role == "tool" else result
    return arguments, result


def records_in(span: Span, holder: Record) -> Iterator[Record]:
    """The labels and approvals among a span's events. `holder` is the record of the span itself."""
    for event in span.events:
        if event.name == semconv.EVALUATION_EVENT:
            label = Record("label", span.trace_id, span.span_id, start=event.time, run_id=holder.run_id)
            if read_label(event.attributes, label):
                yield label
        elif read := registry.SPAN_EVENT_READERS.get(event.name):
            yield read(event, span, holder)


def _blocks(value: Any, record: Record) -> Any:
    """Content decoded if it is the JSON of a message or its parts. Any other JSON stays text."""
    parsed = structure(value, record)
    if isinstance(parsed, list) and all(isinstance(p, dict) and not _PART_KEYS.isdisjoint(p) for p in parsed):
        return parsed
    return parsed if isinstance(parsed, dict) and ("role" in parsed or "parts" in parsed) else value
