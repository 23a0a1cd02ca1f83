"""Reads the formats that hold whole runs instead of spans: chat logs, ATIF and our own export."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pydantic

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.agents import inspect_log
from otel_trajectory.importers.agents.swe_agent import read_swe_agent, swe_agent_form
from otel_trajectory.importers.atif import read_atif
from otel_trajectory.importers.atif_document import AtifDocument
from otel_trajectory.importers.atif_export import is_export, restore
from otel_trajectory.importers.chat import message_lists, read_chat
from otel_trajectory.importers.documents import UNKNOWN_FORM, ParsedDocument
from otel_trajectory.importers.to_records import to_records
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.span import Batch
from otel_trajectory.model.trajectory import Step, Trajectory
from otel_trajectory.otlp.limits import require_few


def read_runs(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    """The runs in one document. Raises `FormatError`, which names the place and quotes no content."""
    try:
        yield from _read(data, path)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FormatError(f"not a valid trajectory at {place}: {first['type'].replace('_', ' ')}") from None
    except RecursionError:
        raise FormatError("nested too deeply") from None
    except (ValueError, OverflowError) as error:
        raise FormatError(f"not valid: {error}") from None


def _read(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    value = msgspec.json.decode(data)
    value = {"messages": value} if isinstance(value, list) else value
    if not isinstance(value, dict):
        raise FormatError(UNKNOWN_FORM)
    require_few(len(objects_in(value.get("steps"))), "steps")
    version = value.get("schema_version")
    if isinstance(version, str) and version.startswith("ATIF-"):
        yield from _read_atif(msgspec.convert(value, AtifDocument, strict=False), path, len(data))
    elif version is not None and {"run_id", "steps"} <= value.keys():
        yield _exported(Trajectory.model_validate(value), "otel-trajectory export", len(data))
    elif form := swe_agent_form(value):
        yield ParsedDocument(
            read_swe_agent(value, form), form, len(data), plain_reading=_as_plain_chat(value)
        )
    elif inspect_log.is_inspect_log(value):
        for sample in (samples := objects_in(value["samples"])):
            yield ParsedDocument(
                inspect_log.read_sample(sample, value["eval"]), inspect_log.FORM, len(data) // len(samples)
            )
    elif message_lists(value):
        run = read_chat(value)
        plain = _as_plain_chat(value) if any(map(_may_be_inferred, run.steps)) else None
        yield ParsedDocument(Batch(records=to_records(run)), "chat log", len(data), plain_reading=plain)
    else:
        raise FormatError(UNKNOWN_FORM)


def _may_be_inferred(step: Step) -> bool:
    """Whether a step is a named agent's turn or a call with no id, which a user's turn may have given."""
    return (step.kind == "model" and bool(step.agent)) or (step.kind == "tool" and not step.action.call_id)


def _as_plain_chat(log: Json) -> Trajectory | None:
    with suppress(FormatError):
        return read_chat(log, is_plain=True) if message_lists(log) else None
    return None


def _read_atif(document: AtifDocument, path: Path | None, size: int) -> Iterator[ParsedDocument]:
    if not is_export(document):
        for run, part in read_atif(document, path):
            yield ParsedDocument(Batch(records=to_records(run, part)), "ATIF", size)
        return
    try:
        restored = restore(document)
    except (LookupError, TypeError):
        raise FormatError("its extra.otel_trajectory members do not fit its steps") from None
    yield _exported(Trajectory.model_validate(restored), "ATIF", size)


def _exported(run: Trajectory, form: str, size: int) -> ParsedDocument:
    return ParsedDocument(Batch(records=to_records(run)), form, size, export_of=(run.run_id, run.revision))
