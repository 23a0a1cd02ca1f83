"""What a model was given. Most emitters repeat the whole conversation on every call, so it is parsed once."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from otel_trajectory.dialects.messages import read_messages, read_text
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import parse, salvage, structure
from otel_trajectory.model.record import Message, Prompt, Record, ToolDefinition

_CACHED_CHARACTERS = 8_000_000
_CACHED_CONVERSATIONS = 2048
_OPENING = 160  # enough of the text to tell apart the agents of one trace, most of the time


class Conversations:
    """Remembers the latest messages text of recent conversations, and parses only what a call adds to it."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[str, tuple[Message, ...]]] = {}
        self._characters = 0

    def messages(self, value: Any, record: Record) -> tuple[Message, ...]:
        if type(value) is not str or len(value) < _OPENING or not value.startswith("["):
            return read_messages(structure(value, record))
        key = (record.trace_id, value[:_OPENING])
        messages = self._extended(key, value)
        if messages is None:
            items = parse(value)
            if items is None:
                return read_messages(structure(value, record))
            messages = read_messages(items)
        self._remember(key, value.rstrip()[:-1], messages)
        return messages

    def _extended(self, key: tuple[str, str], source: str) -> tuple[Message, ...] | None:
        if key not in self._latest:
            return None
        unclosed, known = self._latest.pop(key)
        self._characters -= len(unclosed)
        if not source.startswith(unclosed) or not source.startswith(",", len(unclosed)):
            return None
        added = parse("[" + source[len(unclosed) + 1 :])
        return known + read_messages(added) if added else None

    def _remember(self, key: tuple[str, str], unclosed: str, messages: tuple[Message, ...]) -> None:
        self._latest[key] = unclosed, messages
        self._characters += len(unclosed)
        while self._characters > _CACHED_CHARACTERS or len(self._latest) > _CACHED_CONVERSATIONS:
            self._characters -= len(self._latest.pop(next(iter(self._latest)))[0])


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
