"""Finds sensitive values in text: by the built-in rules, in linear time, and by users' detectors."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import msgspec
import re2
from cachetools import FIFOCache

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.host.process import on_fork
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.rules import commands, credentials, names, personal, places
from otel_trajectory.redaction.rules.base import START, Rule, SensitiveValue, StructureRule
from otel_trajectory.redaction.unescape import ESCAPE

# Where two rules find the same text, the earlier one gives the kind.
_RULES: tuple[Rule | StructureRule, ...] = (
    *credentials.RULES,
    *personal.RULES,
    *commands.RULES,
    *places.RULES,
)
_PSEUDONYM = re.sub(r"\?P<\w+>", "?:", PSEUDONYM.pattern)
_PATTERNS = (*(rule.pattern for rule in _RULES), names.UNNAMED_FIELDS, ESCAPE, _PSEUDONYM)
# RE2 builds its states as text calls for them, which is a fifth quicker if these share their opening.
_AFTER_START = "|".join(pattern.removeprefix(START) for pattern in _PATTERNS if pattern.startswith(START))
_ANY_PATTERN = "|".join([f"{START}(?:{_AFTER_START})", *(p for p in _PATTERNS if not p.startswith(START))])
HAS_ESCAPE = _PATTERNS.index(ESCAPE)
HAS_PSEUDONYM = _PATTERNS.index(_PSEUDONYM)

_MAX_RETRIED_LENGTH = 48
_ENCODER = msgspec.json.Encoder()
UNENCODABLE = (TypeError, ValueError, RecursionError, OverflowError, msgspec.EncodeError)

_MAX_CACHED_TEXTS = 20_000

Detector = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, the end and the kind of each value in a text."""


def matching_patterns(text: bytes) -> list[int]:
    """The indexes of the built-in patterns that match. Empty if the text, JSON-encoded or not, is clean."""
    matched: list[int] = _pattern_set().Match(text) or []
    # RE2 reports its own failure as no match, so the set has one more pattern, which always matches.
    if len(_PATTERNS) not in matched:
        return list(range(len(_PATTERNS)))
    matched.remove(len(_PATTERNS))
    return matched


def find_built_in(text: bytes, matched: list[int]) -> Iterator[SensitiveValue]:
    """The values that the built-in rules find. `matched` is the result of `matching_patterns`."""
    for number in sorted(matched):
        if number < len(_RULES):
            rule = _RULES[number]
            yield from (
                _apply_rule(rule, text) if isinstance(rule, Rule) else _apply_structure_rule(rule, text)
            )


def matching_items(items: Sequence[Any]) -> Iterator[tuple[int, bytes | None]]:
    """The index and JSON of each item that matches a built-in pattern, or `None` if it cannot be encoded.

    All are searched as one text, because every call to RE2 gives up the GIL and may wait to get it back.
    """
    try:
        lines = _ENCODER.encode_lines(items)
    except UNENCODABLE:
        if len(items) == 1:
            yield 0, None
            return
        for index, item in enumerate(items):
            yield from ((index, line) for _, line in matching_items([item]))
        return
    any_pattern = _built_in_pattern(_ANY_PATTERN)
    index = position = 0
    while match := any_pattern.search(lines, position):
        # A match may open with the line break before its item.
        start = lines.rfind(b"\n", 0, match.start() + 1) + 1
        index += lines.count(b"\n", position, start)
        position = lines.index(b"\n", start) + 1
        yield index, lines[start:position]
        index += 1


def _apply_rule(rule: Rule, text: bytes) -> Iterator[SensitiveValue]:
    pattern = _built_in_pattern(rule.pattern)
    matches = pattern.finditer(text)
    while match := next(matches, None):
        start, end = match.span()
        if found := rule.validate(text, start, end):
            position = max(found.end, start + 1)
            if found.kind:
                yield found
        else:
            # A false candidate may overlap a true one. Only short ones are gone over again, to stay linear.
            position = start + 1 if end - start <= _MAX_RETRIED_LENGTH else end
        if position != end:
            matches = pattern.finditer(text, position)


def _apply_structure_rule(rule: StructureRule, text: bytes) -> list[SensitiveValue]:
    decoded, found = text.decode(), []
    offset = start = position = 0
    for match in _built_in_pattern(rule.pattern).finditer(text):
        start += len(text[offset : match.start()].decode())
        offset = match.start()
        end = start + len(match[0].decode(errors="ignore"))
        if end > position + 1:
            for value in rule.read(decoded, start, end):
                if value.kind:
                    found.append(value)
                # The cells of a table are far apart, and what is between them has yet to be searched.
                if not value.kind or value.end - value.start > _MAX_RETRIED_LENGTH:
                    position = (
                        max(position, value.end) if value.start <= end + _MAX_RETRIED_LENGTH else position
                    )
    return in_bytes(decoded, found)


def in_bytes(text: str, found: list[SensitiveValue]) -> list[SensitiveValue]:
    """The values with their offsets in characters turned into offsets in UTF-8."""
    if text.isascii():
        return found
    offsets = {0: 0}
    for last, offset in pairwise(sorted({0, *(edge for value in found for edge in value[:2])})):
        offsets[offset] = offsets[last] + len(text[last:offset].encode())
    return [value._replace(start=offsets[value.start], end=offsets[value.end]) for value in found]


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 96 << 20  # a ceiling for the cache of states, which is slow to refill when it is full
    return options


@functools.cache
def _built_in_pattern(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


@functools.cache
def _pattern_set() -> Any:
    patterns = re2.Set.SearchSet(_options())
    for pattern in (*_PATTERNS, "^"):
        patterns.Add(pattern.encode())
    patterns.Compile()
    return patterns


def pattern_detector(kind: str, pattern: str) -> Detector:
    """A detector for one entry of `redact_patterns`. Raises `ConfigurationError` for a bad pattern."""
    try:
        group = _user_pattern(pattern).groupindex.get("value", 0)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ConfigurationError(
            f"The pattern {kind!r} in redact_patterns cannot be used: {cause}. Patterns are RE2's, so they "
            "have no lookarounds or backreferences; put (?P<value>...) around the part to remove instead."
        ) from None

    def detect(text: str) -> Iterator[tuple[int, int, str]]:
        for match in _user_pattern(pattern).finditer(text):
            start, end = match.span(group)
            if start >= 0:
                yield start, end, kind

    return detect


@functools.cache
def _user_pattern(pattern: str) -> Any:
    """Compile a pattern that matches characters, not bytes. Raises `re2.error`."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


class UserDetectors:
    """A user's detectors. Results are cached, because keys and history recur and a detector may be slow."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors

    def find(self, text: bytes) -> list[SensitiveValue]:
        """The values in byte offsets. Raises if a detector does, or if it gives offsets outside the text."""
        cache, lock = _detector_cache()
        key = self, blake2b(text, digest_size=16).digest()  # a digest, so that no secret stays in memory
        try:
            return cache[key]  # a read does not change a FIFO cache, so it needs no lock
        except KeyError:
            found = _detect(self._detectors, text.decode())
        with lock:
            cache[key] = found
        return found


@functools.cache
def _detector_cache() -> tuple[FIFOCache[object, list[SensitiveValue]], threading.Lock]:
    return FIFOCache(_MAX_CACHED_TEXTS), threading.Lock()


def _detect(detectors: Sequence[Detector], decoded: str) -> list[SensitiveValue]:
    found = [(start, end, kind) for detector in detectors for start, end, kind in detector(decoded)]
    if not all(0 <= start <= end <= len(decoded) for start, end, _ in found):
        raise IndexError("a detector gave offsets outside the text")
    return in_bytes(decoded, [SensitiveValue(start, end, _valid_kind(kind)) for start, end, kind in found])


def _valid_kind(name: str) -> str:
    """A detector's name for a kind, reduced to the characters that a pseudonym allows."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).lstrip("0123456789_")[:32] or "custom"


def _reset_after_fork() -> None:
    """Drop what has a lock, which a thread that did not survive the fork may have held."""
    for cache in (_built_in_pattern, _pattern_set, _user_pattern, _detector_cache):
        cache.cache_clear()
    re2.purge()


on_fork(after_in_child=_reset_after_fork)
