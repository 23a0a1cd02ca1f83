"""Runs the built-in rules in linear time, and then users' own patterns and detectors."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import msgspec
import re2

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.rules import assignments, credentials, personal
from otel_trajectory.redaction.rules.base import Rule, SensitiveValue
from otel_trajectory.redaction.unescape import ESCAPE

# Where two rules find the same text, the earlier one gives the kind.
_RULES = (*credentials.RULES, *personal.RULES, *assignments.RULES)
_PSEUDONYM = re.sub(r"\?P<\w+>", "?:", PSEUDONYM.pattern)
_PATTERNS = (*(rule.pattern for rule in _RULES), assignments.NAMED_VALUE, ESCAPE, _PSEUDONYM)
DISGUISED = _PATTERNS.index(ESCAPE)
HAS_PSEUDONYM = _PATTERNS.index(_PSEUDONYM)

_MAX_RETRIED_LENGTH = 48
_ENCODER = msgspec.json.Encoder()
UNENCODABLE = (TypeError, ValueError, RecursionError, OverflowError, msgspec.EncodeError)

_ANSWERS_KEPT = 20_000

Detector = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, the end and the kind of each value in a text."""


def hints(text: bytes) -> list[int]:
    """The numbers of the patterns that match. None does in text that is clean, encoded as JSON or not."""
    matched: list[int] = _pattern_set().Match(text) or []
    # RE2 reports its own failure as no match, so the set has one more pattern, which always matches.
    if len(_PATTERNS) not in matched:
        return list(range(len(_PATTERNS)))
    matched.remove(len(_PATTERNS))
    return matched


def findings(text: bytes, hinted: list[int]) -> Iterator[SensitiveValue]:
    for number in sorted(hinted):
        if number < len(_RULES):
            yield from _apply(_RULES[number], text)


def suspects(items: Sequence[Any]) -> Iterator[tuple[int, bytes | None]]:
    """The index and the JSON of each item that may hold a value or a pseudonym, or that has no JSON.

    All are searched as one text, because every call to RE2 gives up the GIL and may wait to get it back.
    """
    try:
        lines = _ENCODER.encode_lines(items)
    except UNENCODABLE:
        if len(items) == 1:
            yield 0, None
            return
        for index, item in enumerate(items):
            yield from ((index, line) for _, line in suspects([item]))
        return
    anything = _built_in("|".join(_PATTERNS))
    index = position = 0
    while match := anything.search(lines, position):
        # A match may open with the line break before its item.
        start = lines.rfind(b"\n", 0, match.start() + 1) + 1
        index += lines.count(b"\n", position, start)
        position = lines.index(b"\n", start) + 1
        yield index, lines[start:position]
        index += 1


def _apply(rule: Rule, text: bytes) -> Iterator[SensitiveValue]:
    pattern, position = _built_in(rule.pattern), 0
    while match := pattern.search(text, position):
        start, end = match.span()
        found = rule.confirm(text, start, end)
        if found is None:
            # A false candidate may overlap a true one. Only short ones are gone over again, to stay linear.
            position = start + 1 if end - start <= _MAX_RETRIED_LENGTH else end
            continue
        position = max(found.end, start + 1)
        if found.kind:
            yield found


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 32 << 20
    return options


@functools.cache
def _built_in(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


@functools.cache
def _pattern_set() -> Any:
    patterns = re2.Set.SearchSet(_options())
    for pattern in (*_PATTERNS, "^"):
        patterns.Add(pattern.encode())
    patterns.Compile()
    return patterns


@functools.cache
def users_pattern(pattern: str) -> Any:
    """Compile a pattern that matches characters, not bytes. Raises `re2.error`."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _forget_compiled() -> None:
    """A compiled pattern has locks, which a thread that did not survive the fork may have held."""
    for cache in (_built_in, _pattern_set, users_pattern):
        cache.cache_clear()
    re2.purge()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_compiled)


def pattern_detectors(patterns: Mapping[str, str]) -> list[Detector]:
    return [_pattern_detector(kind, pattern) for kind, pattern in patterns.items()]


def _pattern_detector(kind: str, pattern: str) -> Detector:
    try:
        group = users_pattern(pattern).groupindex.get("value", 0)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ConfigurationError(
            f"The pattern {kind!r} in redact_patterns cannot be used: {cause}. Patterns are RE2's, so they "
            "have no lookarounds or backreferences; put (?P<value>...) around the part to remove instead."
        ) from None

    def detect(text: str) -> Iterator[tuple[int, int, str]]:
        for match in users_pattern(pattern).finditer(text):
            start, end = match.span(group)
            if start >= 0:
                yield start, end, kind

    return detect


class Detection:
    """Remembers its answers, because keys and history come again and again, and a detector may be slow."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors
        self._answers: dict[bytes, list[SensitiveValue]] = {}

    def findings(self, text: bytes) -> list[SensitiveValue]:
        """In byte offsets. Raises if a detector does, or if it gives an impossible answer."""
        digest = blake2b(text, digest_size=16).digest()
        if (found := self._answers.get(digest)) is None:
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            found = self._answers[digest] = _detect(self._detectors, text.decode())
        return found


def _detect(detectors: Sequence[Detector], decoded: str) -> list[SensitiveValue]:
    found = [(start, end, kind) for detector in detectors for start, end, kind in detector(decoded)]
    if not all(0 <= start <= end <= len(decoded) for start, end, _ in found):
        raise IndexError("a detector gave offsets outside the text")
    offsets = {0: 0}
    for last, offset in pairwise(sorted({0, *(edge for value in found for edge in value[:2])})):
        offsets[offset] = offsets[last] + len(decoded[last:offset].encode())
    return [SensitiveValue(offsets[start], offsets[end], _kind(kind)) for start, end, kind in found]


def _kind(name: str) -> str:
    """The name as a pseudonym can carry it."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).lstrip("0123456789_")[:32] or "custom"
