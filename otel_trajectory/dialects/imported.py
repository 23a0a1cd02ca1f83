"""What an imported record holds beyond the conventions, on the span that carries it to a server."""

from __future__ import annotations

import msgspec
from msgspec.structs import asdict, replace

from otel_trajectory import semconv
from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.values import add_gap, mapping, structure
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Prompt, Record, RecordPart, Tokens
from otel_trajectory.model.span import Attributes


class _Fields(RecordPart):
    """Fields of `Record` that hold no content. Of the prompt, only what it builds on."""

    prompt: Prompt | None = None
    name: str | None = None
    requested_model: str | None = None  # which prices the totals on a run
    provider: str | None = None
    tokens: Tokens | None = None
    estimated_cost_usd: float | None = None
    step_ids: tuple[str, ...] = ()


def fields_of(record: Record) -> str:
    fields = _Fields(*(getattr(record, name) for name in _Fields.__struct_fields__))
    prompt = record.prompt if record.kind == "model" else None
    fields.prompt = prompt and Prompt(id=prompt.id, extends=prompt.extends, kept=prompt.kept)
    return to_json(fields)


def read(attributes: Attributes, record: Record) -> None:
    get = attributes.get
    try:
        fields = asdict(msgspec.convert(mapping(attributes[semconv.IMPORTED_FIELDS]), _Fields))
    except msgspec.ValidationError:
        add_gap(record, ("unreadable", f"{semconv.IMPORTED_FIELDS} is not as `ingest` writes it."))
        return
    if place := fields.pop("prompt"):  # its first message may be a system's, and is then no system prompt
        setup = prompt_of((), get(semconv.SYSTEM_INSTRUCTIONS), get(semconv.TOOL_DEFINITIONS)) or Prompt()
        messages = read_messages(structure(get(semconv.INPUT_MESSAGES), record))
        record.prompt = replace(place, system=setup.system, tools=setup.tools, messages=messages)
    for name, value in fields.items():
        setattr(record, name, value or getattr(record, name))
