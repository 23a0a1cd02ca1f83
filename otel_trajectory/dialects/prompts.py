"""Prompts, whose repeated history is parsed once and stored once.

Most producers put the whole conversation on every model call, so a run's telemetry grows with the square of
its length. `Conversations` parses only the text that a prompt adds, and `History` stores only its new
messages. Both remember the latest prompt of each open conversation.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec
from cachetools import FIFOCache
from msgspec import Struct

from otel_trajectory.dialects.messages import out_of_envelope, read_messages, read_text
from otel_trajectory.dialects.tools import tool_definitions
from otel_trajectory.dialects.values import count, parse, salvage, structure, unflatten
from otel_trajectory.model.record import Message, Prompt, Record, ToolDefinition
from otel_trajectory.model.span import Attributes

_MAX_PARSED_CHARACTERS = 8_000_000
_MAX_PARSED_PER_TRACE = 16
_MIN_PARSED_LENGTH = 160  # a shorter text is cheaper to parse than to remember
_MAX_HISTORY_BYTES = 24 * 1024 * 1024
_MAX_HISTORY_PER_RUN = 8  # parallel sub-agents each have a conversation of their own
_OVERHEAD = 1024  # added to each remembered prompt's size, which bounds the number of small ones

_encoder = msgspec.json.Encoder()
# Such a prompt is stored whole, once the redactor has mended it.
_UNENCODABLE = suppress(UnicodeEncodeError, RecursionError, TypeError)


def prompt_of(messages: tuple[Message, ...], system: Any = None, tools: Any = None) -> Prompt | None:
    """A prompt whose leading system messages have become its `system`, after any that is given apart."""
    leading = 0
    while leading < len(messages) and messages[leading].role == "system":
        leading += 1
    instructions = _instructions_in(system) if type(system) is str else system and read_text(system)
    if leading:
        said = [m.text for m in messages[:leading] if m.text and m.text.strip() not in (instructions or "")]
        is_whole = not instructions or any(instructions.strip() in each for each in said)
        instructions = "\n".join(said if is_whole else [str(instructions), *said])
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


class _Sized(Struct, gc=False):
    size: int


_Entry = TypeVar("_Entry", bound=_Sized)


class _LatestPrompts(Generic[_Entry]):
    """The latest prompt of each conversation, by trace or run. Those that grew longest ago are evicted."""

    def __init__(self, max_size: int, max_per_key: int) -> None:
        self._max_per_key = max_per_key
        self.entries: FIFOCache[str, list[_Entry]] = FIFOCache(max_size, getsizeof=_total_size)

    def add(self, key: str, entry: _Entry, earlier: Iterable[_Entry], replaces: _Entry | None) -> None:
        """Put an entry before its key's `earlier` ones, without the one whose conversation it continues."""
        others = [other for other in earlier if other is not replaces]
        try:
            self.entries[key] = [entry, *others[: self._max_per_key - 1]]
        except ValueError:  # too large for the whole cache
            self.entries.pop(key, None)


def _total_size(entries: list[_Entry]) -> int:
    return sum([entry.size for entry in entries])


class _ParsedPrompt(_Sized):
    text: str  # without its closing bracket
    messages: tuple[Message, ...]


class _ParsedAttributes(_Sized):
    pairs: list[tuple[str, Any]]
    last_number: int  # of a message in them
    messages: tuple[Message, ...]


class Conversations:
    """Reads the messages of prompts, and parses only what each adds to an earlier one of its trace."""

    def __init__(self) -> None:
        self._latest = _LatestPrompts[_ParsedPrompt](_MAX_PARSED_CHARACTERS, _MAX_PARSED_PER_TRACE)
        self._flattened = _LatestPrompts[_ParsedAttributes](_MAX_PARSED_CHARACTERS, _MAX_PARSED_PER_TRACE)

    def messages(self, value: Any, record: Record) -> tuple[Message, ...]:
        if type(value) is not str or len(value) < _MIN_PARSED_LENGTH or not value.endswith("]"):
            return read_messages(out_of_envelope(structure(value, record)))
        remembered = self._latest.entries.get(record.trace_id, ())
        for known in remembered:
            if value.startswith(",", len(known.text)) and value.startswith(known.text):
                base, earlier, items = known, known.messages, parse("[" + value[len(known.text) + 1 :])
                break
        else:
            base, earlier, items = None, (), parse(value)
        if not items:
            return read_messages(structure(value, record))
        messages = earlier + read_messages(items)
        # One tool result by itself is how emitters that send only what is new begin each later prompt.
        if messages and messages[0].role != "tool":
            self._latest.add(
                record.trace_id, _ParsedPrompt(len(value) + _OVERHEAD, value[:-1], messages), remembered, base
            )
        return messages

    def flattened_messages(
        self, attributes: Attributes, prefix: str, record: Record, shape: Callable[[Any], Any]
    ) -> tuple[Message, ...]:
        """The messages spread over keys such as `prefix.0.role`. `shape` makes each one readable."""
        pairs = [pair for pair in attributes.items() if pair[0].startswith(prefix)]
        remembered = self._flattened.entries.get(record.trace_id, ())
        base = next((known for known in remembered if pairs[: len(known.pairs)] == known.pairs), None)
        added = dict(pairs[len(base.pairs) :] if base else pairs)
        numbers = _message_numbers(added, prefix)
        if base and numbers and min(numbers) <= base.last_number:
            numbers.append(base.last_number)
            base, added = None, dict(pairs)
        gaps = record.gaps
        messages = read_messages([shape(item) for item in unflatten(added, prefix)])
        messages = base.messages + messages if base else messages
        if numbers and record.gaps is gaps:  # a later prompt must find the same gap for itself
            size = (base.size if base else _OVERHEAD) + sum(map(sys.getsizeof, (*added, *added.values())))
            parsed = _ParsedAttributes(size, pairs, max(numbers), messages)
            self._flattened.add(record.trace_id, parsed, remembered, base)
        return messages

    def forget(self, trace_id: str) -> None:
        self._latest.entries.pop(trace_id, None)
        self._flattened.entries.pop(trace_id, None)


def _message_numbers(keys: Iterable[str], prefix: str) -> list[int]:
    written = {key[len(prefix) :].partition(".")[0] for key in keys}
    return [count(number) or 0 for number in written]


class _StoredPrompt(_Sized):
    """A whole prompt, and the state from which the digest of a longer one can be continued."""

    prompt: Prompt
    id: str
    order: tuple[int, int]
    parent_id: str | None
    setup_digest: bytes
    messages_hash: hashlib.blake2b


class History:
    """Rewrites each prompt as what it adds to an earlier one of its run. Not safe to share between threads.

    What is remembered is assumed to be stored, so call `clear` after a failed write or a deletion.
    """

    def __init__(self, key: bytes) -> None:
        # Ids are digests of text that is not yet redacted. The key keeps them from confirming a guess.
        self._empty_hash = hashlib.blake2b(
            key=hashlib.blake2b(key, person=b"history").digest(), digest_size=12
        )
        self._latest = _LatestPrompts[_StoredPrompt](_MAX_HISTORY_BYTES, _MAX_HISTORY_PER_RUN)

    def clear(self) -> None:
        self._latest.entries.clear()

    def shorten(self, records: Iterable[Record]) -> None:
        """Replace each record's prompt with what it adds."""
        for record in records:
            # A prompt that has an id came from an importer, and is short already.
            if record.prompt is not None and not record.prompt.id and not _is_only_results(record.prompt):
                with _UNENCODABLE:
                    record.prompt = self._shortened(record, record.prompt)
            if _ends_attempt(record):
                self._latest.entries.pop(record.run_id or record.trace_id, None)

    def _shortened(self, record: Record, prompt: Prompt) -> Prompt:
        key = record.run_id or record.trace_id
        order = (record.end, len(prompt.messages))
        base, kept = None, -1
        remembered = self._latest.entries.get(key, ())
        for candidate in remembered:
            # Only an earlier prompt can be a base, so that a resent span never makes a cycle.
            if candidate.order < order and (shared := _shared_messages(candidate, record, prompt)) > kept:
                base, kept = candidate, shared

        stored = self._digested(record, prompt, order, base, kept)
        self._latest.add(
            key, stored, remembered, base if base and kept == len(base.prompt.messages) else None
        )
        if base is None:
            return Prompt(prompt.system, prompt.tools, prompt.messages, id=stored.id)
        return Prompt(
            None if prompt.system == base.prompt.system else prompt.system,
            () if prompt.tools == base.prompt.tools else prompt.tools,
            prompt.messages[kept:],
            id=stored.id,
            extends=base.id,
            kept=kept,
        )

    def _digested(
        self, record: Record, prompt: Prompt, order: tuple[int, int], base: _StoredPrompt | None, kept: int
    ) -> _StoredPrompt:
        """The id depends on the content alone, so every process gives a prompt the same one."""
        if base and kept == len(base.prompt.messages):
            messages_hash, size, added = base.messages_hash.copy(), base.size, prompt.messages[kept:]
        else:
            messages_hash, size, added = self._empty_hash.copy(), _OVERHEAD, prompt.messages
        lines = _encoder.encode_lines(added)
        messages_hash.update(lines)
        if base and (prompt.system, prompt.tools) == (base.prompt.system, base.prompt.tools):
            setup_digest = base.setup_digest
        else:
            setup = _encoder.encode((prompt.system, prompt.tools))
            setup_digest, size = hashlib.blake2b(setup).digest(), size + len(setup)
        whole = messages_hash.copy()
        whole.update(setup_digest)
        return _StoredPrompt(
            size + len(lines), prompt, whole.hexdigest(), order, record.parent_id, setup_digest, messages_hash
        )


def _is_only_results(prompt: Prompt) -> bool:
    """Whether a prompt has only results, as from a producer that sends what is new and shares nothing."""
    return not (prompt.system or prompt.tools) and all(message.role == "tool" for message in prompt.messages)


def _ends_attempt(record: Record) -> bool:
    if record.kind == "run":
        return record.parent_id is None or not record.subrun_id
    return record.kind == "agent" and record.parent_id is None and not record.partial


def _shared_messages(base: _StoredPrompt, record: Record, prompt: Prompt) -> int:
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
