"""Inspect's evaluation logs, as `.eval` archives or as JSON: a run for each sample and epoch.

Version 0.3 was tried. `task`, `sample_id`, `epoch` and the sample's metadata are attributes. Each score is a
label, and the first scorer's is the `outcome` if it is plainly right or wrong. A grader's model calls are
left out, and those of sub-agents are listed with the sample's.
"""

from __future__ import annotations

import copy
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

import msgspec

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.messages import read_messages, read_text
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import mapping, text
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.agents.reader import tokens_named
from otel_trajectory.importers.agents.session import Session
from otel_trajectory.importers.documents import (
    MAX_DOCUMENT_BYTES,
    TOO_LARGE,
    UNKNOWN_FORM,
    Decompressed,
    Outcome,
    ParsedDocument,
    ParseError,
    Piece,
)
from otel_trajectory.importers.values import derived_id, objects_in, scalars_in
from otel_trajectory.model.json_values import DECODER, Json, strict_json
from otel_trajectory.model.labels import OUTCOME, is_good
from otel_trajectory.model.record import Feedback, Stop
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.limits import require_few, require_few_json_values

FORM = "Inspect"
_ZSTD = 93  # its number in a zip file, which `zipfile` knows only from Python 3.14
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "input_tokens_cache_read",
    "input_tokens_cache_write",
    "reasoning_tokens",
)
_GRADES = {"C": True, "I": False, "N": False}
_LIMITS = {
    **dict.fromkeys(("message", "turn"), stops.MAX_STEPS),
    **dict.fromkeys(("token", "context"), stops.MAX_TOKENS),
    **dict.fromkeys(("time", "working"), stops.MAX_SECONDS),
    "cost": stops.MAX_COST,
    "operator": stops.CANCELLED,
}


def is_inspect_log(log: Json) -> bool:
    return "task" in mapping(log.get("eval")) and isinstance(log.get("samples"), list)


def read_archive(stream: io.BufferedReader) -> Iterator[Piece | ParseError]:
    """The samples of a `.eval` file, one at a time."""
    with tempfile.TemporaryFile() as file:  # a zip file is read from its end, which a pipe cannot give
        shutil.copyfileobj(stream, file)
        try:
            archive = zipfile.ZipFile(file)
            members = {member.filename: member for member in archive.infolist()}
            if not (header := members.get("header.json") or members.get("_journal/start.json")):
                raise FormatError(UNKNOWN_FORM)
            spec = mapping(_decoded(_member(archive, header)).get("eval"))
        except (FormatError, zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            yield ParseError(
                "the file", str(error) if isinstance(error, FormatError) else "a cut-off or damaged zip file"
            )
            return
        for name, member in members.items():
            try:
                if name.startswith("samples/") and name.endswith(".json"):
                    data = _member(archive, member)
                    yield Piece(len(data), partial(_read_member, name, data, spec))
            except FormatError as error:
                yield ParseError(name, str(error))


def _read_member(name: str, data: bytes, spec: Json) -> Iterator[Outcome]:
    try:
        yield ParsedDocument(read_sample(_decoded(data), spec), FORM, len(data))
    except (FormatError, RecursionError) as error:
        yield ParseError(name, str(error))


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type == _ZSTD:  # take its bytes as they are, for `Decompressed`
        member = copy.copy(member)
        member.compress_type, member.file_size = zipfile.ZIP_STORED, member.compress_size
        del member.CRC
    try:
        with archive.open(member) as packed:
            data = Decompressed(packed.read).stream.read(MAX_DOCUMENT_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, OSError):
        raise FormatError("damaged") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise FormatError(TOO_LARGE)
    return data


def _decoded(data: bytes) -> Json:
    require_few_json_values(data)
    try:
        return mapping(msgspec.json.decode(strict_json(DECODER.decode(data.decode()))))
    except (RecursionError, ValueError):
        raise FormatError("damaged") from None


def read_sample(sample: Json, spec: Json) -> Batch:
    sample = _with_attachments(sample, mapping(sample.get("attachments")))
    session = Session(out := Batch(), text(spec.get("task")) or "inspect", None)
    named = {"task": spec.get("task"), "sample_id": sample.get("id"), "epoch": sample.get("epoch")}
    members = mapping(sample.get("metadata")) | named
    session.attributes = scalars_in(members)
    events = objects_in(sample.get("events"))
    require_few(len(events), "steps")
    session.at(sample.get("started_at") or next((event.get("timestamp") for event in events), None))
    asked = [message.text for message in read_messages(sample.get("input")) if message.role == "user"]
    session.prompt(
        derived_id(32, spec.get("eval_id") or spec.get("run_id"), named), asked[-1] if asked else None
    )
    pool, sent = objects_in(mapping(sample.get("events_data")).get("messages")), list[Json]()
    for number, event in enumerate(events):
        match event:
            case {"event": "span_begin", "type": "scorers"} | {"event": "step", "type": "scorer"}:
                break  # a grader's calls are not the agent's
            case {"event": "model"}:
                sent = _read_model_call(session, number, event, _input_of(event, pool), sent)
            case {"event": "approval", "call": {"id": call_id}}:
                session.decide(call_id, event.get("decision") in ("approve", "modify"), event.get("approver"))
            case {"event": "tool"}:
                error = mapping(event.get("error"))
                session.at(event.get("completed") or event.get("timestamp"))
                value = error.get("message") if error else event.get("result")
                session.result(event.get("id"), value, bool(error), denied=error.get("type") == "approval")
    _read_ending(session, sample)
    return out


def _input_of(event: Json, pool: list[Json]) -> list[Json]:
    messages = objects_in(event.get("input"))
    for stretch in event["input_refs"] if isinstance(event.get("input_refs"), list) else ():
        match stretch:
            case [int(start), int(stop)]:
                messages += pool[start:stop]
                require_few(len(messages), "messages")
    return messages


def _read_model_call(
    session: Session, number: int, event: Json, messages: list[Json], sent: list[Json]
) -> list[Json]:
    """Add a call, and return its input without the system prompt. `sent` is that of the call before."""
    system = list(takewhile(lambda message: message.get("role") == "system", messages))
    messages = messages[len(system) :]
    kept = len(sent) if messages[: len(sent)] == sent else 0
    session.context.system, session.context.tools = read_text(system), tool_definitions(event.get("tools"))
    session.model = text(event.get("model"))
    session.parameters = read_parameters(
        mapping(event.get("config")) | {"tool_choice": event.get("tool_choice")}
    )
    session.restate_input(kept, read_messages([_as_openai(message) for message in messages[kept:]]))
    output = mapping(event.get("output"))
    session.at(event.get("completed") or event.get("timestamp"))
    if event.get("error"):
        session.fail(number, text(event["error"]))
        return messages
    choice = next(iter(objects_in(output.get("choices"))), {})
    reply = read_messages(_as_openai(mapping(choice.get("message"))), "assistant")
    session.reply(number, reply[-1], choice.get("stop_reason"))
    usage = mapping(output.get("usage"))
    if tokens := tokens_named(usage, *_COUNTS):
        tokens.input = (tokens.input or 0) + tokens.cached_input + tokens.cache_write
        session.spend(tokens, usage.get("total_cost"))
    return messages


def _as_openai(message: Json) -> Json:
    calls = [call | {"name": call.get("function")} for call in objects_in(message.get("tool_calls"))]
    content = mapping(message.get("error")).get("message", message.get("content"))
    return message | {"tool_calls": calls, "content": content}


def _read_ending(session: Session, sample: Json) -> None:
    answer = text(mapping(sample.get("output")).get("completion"))
    if limit := mapping(sample.get("limit")):
        stop = _LIMITS.get(str(limit.get("type")), Stop("budget_exhausted"))
        session.stop(Stop(stop.reason, stop.cause, text(limit.get("reason"))))
    elif error := mapping(sample.get("error")):
        session.stop(Stop("error", None, text(error.get("message"))))
    elif (last := session.last_reply) and last.reply and last.reply.calls:
        session.stop(Stop("goal_achieved"), answer)  # it ended by a call, such as `submit`
    verdicts = []
    for name, score in mapping(sample.get("scores")).items():
        value = mapping(score).get("value")
        verdicts.append(good := _GRADES.get(str(value), is_good(OUTCOME, value)))
        session.label(
            name,
            value,
            Feedback(
                good if value in ("C", "I", "N") else None, comment=text(mapping(score).get("explanation"))
            ),
        )
    if verdicts and verdicts[0] is not None:  # Inspect too heads its results with the first scorer
        session.label(OUTCOME, "pass" if verdicts[0] else "fail")
    session.end_run()


def _with_attachments(value: Any, attachments: Json) -> Any:
    """The value with each long text, which Inspect keeps once, put back."""
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, dict):
        return {key: _with_attachments(item, attachments) for key, item in value.items()}
    return [_with_attachments(item, attachments) for item in value] if isinstance(value, list) else value
