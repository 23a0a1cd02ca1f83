"""What a model was given. Most emitters repeat the whole conversation on every call, so it is parsed once."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from msgspec import Struct

from otel_trajectory.dialects.messages import out_of_envelope, read_messages, read_text
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import parse, salvage, structure
from otel_trajectory.model.record import Message, Prompt, Record, ToolDefinition

_CACHED_CHARACTERS = 8_000_000
_CACHED_TRACES = 2048
_CONVERSATIONS_PER_TRACE = 16
_OPENING = 160  # enough of the text to tell apart the agents of one trace, most of the time


class _Parsed(Struct, gc=False):
    text: str  # without its closing bracket
    messages: tuple[Message, ...]


class Conversations:
    """Remembers the latest messages text of each open conversation, and parses only what a call adds."""

    def __init__(self) -> None:
        self._traces: dict[str, dict[str, _Parsed]] = {}  # least recently used first
        self._characters = 0

    def messages(self, value: Any, record: Record) -> tuple[Message, ...]:
        if type(value) is not str or len(value) < _OPENING or not value.endswith("]"):
            return read_messages(out_of_envelope(structure(value, record)))
        opening = value[:_OPENING]
        known = self._traces.get(record.trace_id, {}).get(opening)
        if known is not None and value.startswith(known.text) and value.startswith(",", len(known.text)):
            earlier, items = known.messages, parse("[" + value[len(known.text) + 1 :])
        else:
            earlier, items = (), parse(value)
        if not items:
            return read_messages(structure(value, record))
        messages = earlier + read_messages(items)
        # One tool result by itself is how emitters that send only what is new begin each later prompt.
        if messages and messages[0].role != "tool":
            self._remember(record.trace_id, opening, _Parsed(value[:-1], messages))
        return messages

    def forget(self, trace_id: str) -> None:
        self._characters -= sum(len(parsed.text) for parsed in self._traces.pop(trace_id, {}).values())

    def _remember(self, trace_id: str, opening: str, parsed: _Parsed) -> None:
        conversations = self._traces[trace_id] = self._traces.pop(trace_id, {})
        if opening in conversations or len(conversations) == _CONVERSATIONS_PER_TRACE:
            outgrown = opening if opening in conversations else next(iter(conversations))
            self._characters -= len(conversations.pop(outgrown).text)
        conversations[opening] = parsed
        self._characters += len(parsed.text)
        while self._characters > _CACHED_CHARACTERS or len(self._traces) > _CACHED_TRACES:
            self.forget(next(iter(self._traces)))


def prompt_of(messages: tuple[Message, ...], system: Any = None, tools: Any = None) -> Prompt | None:
    """A prompt whose leading system messages have become its `system`, unless that is given apart."""
    leading = 0
    while leading < len(messages) and messages[leading].role == "system":
        leading += 1
    instructions = _instructions_in(system) if type(system) is str else system and read_text(system)
    if leading and not instructions:
        instructions = "\n".join(message.text for message in messages[:leading] if message.text)
    definitions = _definitions_in(tools) if type(tools) is str else tool_definitions(tools)
    if not (messages or instructions or definitions):
        return None
    return Prompt(instructions or None, definitions, messages[leading:])


@lru_cache(maxsize=64)
def _instructions_in(source: str) -> str | None:
    return read_text(salvage(source)[0] if source.startswith("[") else source)


@lru_cache(maxsize=64)
def _definitions_in(source: str) -> tuple[ToolDefinition, ...]:
    return tool_definitions(salvage(source)[0])
