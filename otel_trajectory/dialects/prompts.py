"""Prompts, whose repeated history is parsed once and stored once.

Most producers put the whole conversation on every model call, so a run's telemetry grows with the square of
its length. `History` rewrites each prompt as what it adds to an earlier one of the same run.
"""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from otel_trajectory.dialects.messages import out_of_envelope, read_messages, read_text
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import parse, salvage, structure
from otel_trajectory.model.record import Message, Prompt, Record, ToolDefinition

_CACHED_CHARACTERS = 8_000_000
_CACHED_TRACES = 2048
_CONVERSATIONS_PER_TRACE = 16
_OPENING = 160  # enough of the text to tell apart the agents of one trace, most of the time

REMEMBERED_BYTES = 24 * 1024 * 1024
THREADS_PER_RUN = 8  # parallel sub-agents each have a conversation of their own
_OVERHEAD_BYTES = 1024

_encoder = msgspec.json.Encoder()
# Such a prompt is stored whole, once the redactor has mended it.
_UNENCODABLE = suppress(UnicodeEncodeError, RecursionError, TypeError)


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


class _Seen(msgspec.Struct):
    """A whole prompt, and the state from which the digest of a longer one can be continued."""

    prompt: Prompt
    id: str
    order: tuple[int, int]
    parent_id: str | None
    setup_digest: bytes
    messages_hash: hashlib.blake2b
    size: int


class History:
    """Remembers the latest prompts of the runs in progress. Not safe to share between threads.

    What is remembered is assumed to be stored, so call `clear` after a failed write or a deletion.
    """

    def __init__(self, key: bytes) -> None:
        # Ids are digests of text that is not yet redacted. The key keeps them from confirming a guess.
        self._empty_hash = hashlib.blake2b(
            key=hashlib.blake2b(key, person=b"history").digest(), digest_size=12
        )
        self._runs: OrderedDict[str, list[_Seen]] = OrderedDict()
        self._size = 0

    def clear(self) -> None:
        self._runs.clear()
        self._size = 0

    def shorten(self, records: Iterable[Record]) -> None:
        """Replace each record's prompt with what it adds."""
        for record in records:
            if record.prompt is not None and not _is_only_results(record.prompt):
                with _UNENCODABLE:
                    record.prompt = self._shortened(record, record.prompt)
            if record.kind in ("run", "agent") and (record.parent_id is None or _ends_attempt(record)):
                self._size -= sum(seen.size for seen in self._runs.pop(record.run_id or record.trace_id, ()))
        while self._size > REMEMBERED_BYTES:
            self._size -= sum(seen.size for seen in self._runs.popitem(last=False)[1])

    def _shortened(self, record: Record, prompt: Prompt) -> Prompt:
        scope = record.run_id or record.trace_id
        earlier = self._runs.get(scope, [])
        order = (record.end, len(prompt.messages))
        base, kept = None, -1
        for candidate in earlier:
            # Only an earlier prompt can be a base, so that a resent span never makes a cycle.
            if candidate.order < order and (shared := _shared_messages(candidate, record, prompt)) > kept:
                base, kept = candidate, shared

        seen = self._digested(record, prompt, order, base, kept)
        self._remember(scope, earlier, seen, base if base and kept == len(base.prompt.messages) else None)
        if base is None:
            return Prompt(prompt.system, prompt.tools, prompt.messages, id=seen.id)
        return Prompt(
            None if prompt.system == base.prompt.system else prompt.system,
            () if prompt.tools == base.prompt.tools else prompt.tools,
            prompt.messages[kept:],
            id=seen.id,
            extends=base.id,
            kept=kept,
        )

    def _digested(
        self, record: Record, prompt: Prompt, order: tuple[int, int], base: _Seen | None, kept: int
    ) -> _Seen:
        """The id depends on the content alone, so every process gives a prompt the same one."""
        if base and kept == len(base.prompt.messages):
            messages_hash, size, added = base.messages_hash.copy(), base.size, prompt.messages[kept:]
        else:
            messages_hash, size, added = self._empty_hash.copy(), _OVERHEAD_BYTES, prompt.messages
        lines = _encoder.encode_lines(added)
        messages_hash.update(lines)
        if base and (prompt.system, prompt.tools) == (base.prompt.system, base.prompt.tools):
            setup_digest = base.setup_digest
        else:
            setup = _encoder.encode((prompt.system, prompt.tools))
            setup_digest, size = hashlib.blake2b(setup).digest(), size + len(setup)
        whole = messages_hash.copy()
        whole.update(setup_digest)
        return _Seen(
            prompt, whole.hexdigest(), order, record.parent_id, setup_digest, messages_hash, size + len(lines)
        )

    def _remember(self, scope: str, earlier: list[_Seen], seen: _Seen, outgrown: _Seen | None) -> None:
        earlier.insert(0, seen)
        self._size += seen.size
        if outgrown is not None:
            self._size -= earlier.pop(next(i for i, other in enumerate(earlier) if other is outgrown)).size
        elif len(earlier) > THREADS_PER_RUN:
            self._size -= earlier.pop().size
        self._runs[scope] = earlier
        self._runs.move_to_end(scope)


def _is_only_results(prompt: Prompt) -> bool:
    """As from a producer that sends only what is new, which leaves nothing to share."""
    return not (prompt.system or prompt.tools) and all(message.role == "tool" for message in prompt.messages)


def _ends_attempt(record: Record) -> bool:
    return record.kind == "run" and not record.subrun_id


def _shared_messages(base: _Seen, record: Record, prompt: Prompt) -> int:
    """How many leading messages `prompt` can take from `base`, or -1 if it cannot build on it at all."""
    before = base.prompt
    if (before.system is not None and prompt.system is None) or (before.tools and not prompt.tools):
        return -1
    shared = _common_prefix(before.messages, prompt.messages)
    if record.run_id or (record.parent_id is not None and record.parent_id == base.parent_id):
        return shared
    # The trace may yet prove to hold several runs, and nothing may be shared between runs. A prompt that
    # carries a conversation on, with no new word from the user, is of the same run as that conversation, or
    # else its own run has an equal prompt, which has the same id.
    added = prompt.messages[shared:]
    carries_on = 0 < shared == len(before.messages) and added and all(m.role != "user" for m in added)
    return shared if carries_on and (before.system, before.tools) == (prompt.system, prompt.tools) else -1


def _common_prefix(before: tuple[Message, ...], after: tuple[Message, ...]) -> int:
    if after[: len(before)] == before:
        return len(before)
    return next(
        (i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), len(after)
    )
