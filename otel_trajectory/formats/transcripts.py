"""The forms that hold whole runs instead of spans: chat logs, ATIF and our own export."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pydantic

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.atif import read_atif
from otel_trajectory.formats.atif_document import Document
from otel_trajectory.formats.atif_restoring import is_ours, restore
from otel_trajectory.formats.chat import message_lists, read_chat
from otel_trajectory.formats.chat_messages import objects_in
from otel_trajectory.formats.found import UNKNOWN_FORM, Found, Snapshot
from otel_trajectory.formats.limits import require_few
from otel_trajectory.formats.retelling import retell
from otel_trajectory.model.trajectory import Trajectory


def read_transcript(data: bytes, path: Path | None) -> Iterator[Found]:
    """Raises `FormatError`, with a cause that names the place and quotes no message or result."""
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


def _read(data: bytes, path: Path | None) -> Iterator[Found]:
    value = msgspec.json.decode(data)
    value = {"messages": value} if isinstance(value, list) else value
    if not isinstance(value, dict):
        raise FormatError(UNKNOWN_FORM)
    require_few(len(objects_in(value.get("steps"))), "steps")
    version = value.get("schema_version")
    if isinstance(version, str) and version.startswith("ATIF-"):
        yield from _read_atif(msgspec.convert(value, Document, strict=False), path, len(data))
    elif version is not None and {"run_id", "steps"} <= value.keys():
        yield _exported(Trajectory.model_validate(value), "otel-trajectory export", len(data))
    elif message_lists(value):
        yield Found(retell(read_chat(value)), "chat log", len(data))
    else:
        raise FormatError(UNKNOWN_FORM)


def _read_atif(document: Document, path: Path | None, size: int) -> Iterator[Found]:
    if not is_ours(document):
        yield from (Found(retell(run, part), "ATIF", size) for run, part in read_atif(document, path))
        return
    try:
        run = restore(document)
    except (LookupError, TypeError):
        raise FormatError("its extra.otel_trajectory members do not fit its steps") from None
    yield _exported(Trajectory.model_validate(run), "ATIF", size)


def _exported(run: Trajectory, form: str, size: int) -> Found:
    return Found(retell(run), form, size, snapshot=Snapshot(run.run_id, run.revision))
