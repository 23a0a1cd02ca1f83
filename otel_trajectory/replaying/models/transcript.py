"""Model calls as the short lines of an eval set, so that a review shows what changed and nothing else.

Each call is a `request` line, then what it sent that the call before did not, then a `reply` line. A system
prompt takes one line for each of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from otel_trajectory.model.json_values import Json
from otel_trajectory.model.trajectory import ModelInput, Tool, Turn
from otel_trajectory.replaying.models.exchanges import Exchange, Reply


class Request(BaseModel, extra="forbid"):
    model: str | None = None
    parameters: dict[str, Any] = {}
    is_partial: bool = False
    """It is what `model_call` was given, which may be less than was sent."""
    keeps_system: bool = False
    keeps_tools: bool = False
    keeps_messages: int = 0


class TranscriptLine(BaseModel, extra="forbid"):
    request: Request | None = None
    system: str | None = None
    tool: Tool | None = None
    message: Turn | None = None
    reply: Reply | None = None


def transcript_lines(exchanges: list[Exchange]) -> Iterator[Json]:
    before = ModelInput()
    for exchange in exchanges:
        sent = exchange.input
        pairs = enumerate(zip(before.messages, sent.messages, strict=False))
        request = Request(
            model=exchange.model,
            parameters=sent.parameters,
            is_partial=not exchange.is_whole,
            keeps_system=bool(sent.system_prompt) and sent.system_prompt == before.system_prompt,
            keeps_tools=bool(sent.tools) and sent.tools == before.tools,
            keeps_messages=next(
                (n for n, (a, b) in pairs if a != b), min(len(before.messages), len(sent.messages))
            ),
        )
        lines = [TranscriptLine(request=request)]
        if sent.system_prompt and not request.keeps_system:
            lines += (TranscriptLine(system=line) for line in sent.system_prompt.split("\n"))
        lines += (TranscriptLine(tool=tool) for tool in sent.tools if not request.keeps_tools)
        lines += (TranscriptLine(message=turn) for turn in sent.messages[request.keeps_messages :])
        lines.append(TranscriptLine(reply=exchange.reply))
        yield from (line.model_dump(mode="json", exclude_defaults=True) for line in lines)
        before = sent


def read_transcript(lines: Iterable[TranscriptLine]) -> list[Exchange]:
    """Raises `ValueError` if a request or a reply is missing, as after a bad merge."""
    exchanges: list[Exchange] = []
    request, sent = None, ModelInput()
    for line in lines:
        if line.request is not None:
            if request is not None:
                break
            request = line.request
            sent = ModelInput(
                system_prompt=sent.system_prompt if request.keeps_system else None,
                messages=sent.messages[: request.keeps_messages],
                tools=sent.tools if request.keeps_tools else [],
                parameters=request.parameters,
            )
        elif line.model_fields_set.isdisjoint(TranscriptLine.model_fields):
            continue
        elif request is None:
            raise ValueError(f"model call {len(exchanges) + 1} has no request line.")
        elif line.system is not None:
            sent.system_prompt = (
                line.system if sent.system_prompt is None else f"{sent.system_prompt}\n{line.system}"
            )
        elif line.reply is not None:
            name = f"model call {len(exchanges) + 1}"
            exchanges.append(Exchange(request.model, sent, not request.is_partial, line.reply, name=name))
            request = None
        else:
            sent.tools += filter(None, [line.tool])
            sent.messages += filter(None, [line.message])
    if request is not None:
        raise ValueError(f"model call {len(exchanges) + 1} has no reply line.")
    return exchanges
