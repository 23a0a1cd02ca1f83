"""Users' own patterns and detectors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise

import re2

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.redaction.rules import Finding
from otel_trajectory.redaction.scanning import users_pattern

_ANSWERS_KEPT = 20_000

Detector = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, the end and the kind of each value in a text."""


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
        self._answers: dict[bytes, list[Finding]] = {}

    def findings(self, text: bytes) -> list[Finding]:
        """In byte offsets. Raises if a detector does, or if it gives an impossible answer."""
        digest = blake2b(text, digest_size=16).digest()
        if (found := self._answers.get(digest)) is None:
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            found = self._answers[digest] = _detect(self._detectors, text.decode())
        return found


def _detect(detectors: Sequence[Detector], decoded: str) -> list[Finding]:
    found = [(start, end, kind) for detector in detectors for start, end, kind in detector(decoded)]
    if not all(0 <= start <= end <= len(decoded) for start, end, _ in found):
        raise IndexError("a detector gave offsets outside the text")
    offsets = {0: 0}
    for last, offset in pairwise(sorted({0, *(edge for value in found for edge in value[:2])})):
        offsets[offset] = offsets[last] + len(decoded[last:offset].encode())
    return [Finding(offsets[start], offsets[end], _kind(kind)) for start, end, kind in found]


def _kind(name: str) -> str:
    """The name as a pseudonym can carry it."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).lstrip("0123456789_")[:32] or "custom"
