"""Put pseudonyms in the place of the values in one plain text."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator, Sequence

from otel_trajectory.errors import logger
from otel_trajectory.redaction import scanning
from otel_trajectory.redaction.detectors import Detection, Detector
from otel_trajectory.redaction.pseudonyms import Pseudonyms
from otel_trajectory.redaction.readings import masked, readings
from otel_trajectory.redaction.rules import MASK, Finding, before

WITHHELD = "[withheld: a detector failed]"
_MOST_PASSES = 8
_JSON_KEY = re.compile(rb'(\\*"): ?\Z')
_JSON_NUMBER = re.compile(rb"\d+(?=\s*[,}])")


class Replacer:
    def __init__(self, pseudonyms: Pseudonyms, detectors: Sequence[Detector], allowed: Sequence[str]) -> None:
        self.pseudonyms = pseudonyms
        self.detection = Detection(detectors) if detectors else None
        self._allowed = re.compile("|".join(map(fnmatch.translate, allowed)) or "(?!)", re.IGNORECASE)
        self._reported: set[type[Exception]] = set()

    def allows(self, value_or_name: str) -> bool:
        return self._allowed.match(value_or_name) is not None

    def replace(self, text: bytes, hinted: list[int]) -> str:
        """`hinted` is what `scanning.hints` says of the text."""
        try:
            # Taking a value out can uncover the edge of the next, and a second redaction must find nothing.
            for _ in range(_MOST_PASSES):
                if not (values := sorted(self._values(text, hinted), key=lambda v: (v[0].start, -v[0].end))):
                    return text.decode()
                text, hinted = b"".join(self._pieces(text, values)), [scanning.HAS_PSEUDONYM]
        except Exception as error:
            if type(error) not in self._reported:
                self._reported.add(type(error))
                # Its message may quote the text.
                logger.warning("A detector raised %s, so the text was withheld.", type(error).__name__)
            return WITHHELD
        return self.pseudonyms.token("secret", text.decode())

    def _values(self, text: bytes, hinted: list[int]) -> Iterator[tuple[Finding, str]]:
        """Each value's place in the text, and the value with its escapes decoded."""
        if scanning.HAS_PSEUDONYM in hinted:
            text = masked(text)
            hinted = scanning.hints(text)
        for reading in readings(text, disguised=scanning.DISGUISED in hinted):
            plain = reading.text
            found = list(scanning.findings(plain, hinted if plain is text else scanning.hints(plain)))
            if self.detection:
                found += self.detection.findings(plain)
            for start, end, kind, label in found:
                value = plain[start:end].lstrip(MASK)
                start, value = end - len(value), value.rstrip(MASK)
                decoded = value.decode(errors="replace")
                if value.strip() and not self.allows(decoded) and not (label and self.allows(label)):
                    yield (
                        Finding(reading.original(start), reading.original(start + len(value)), kind),
                        decoded,
                    )

    def _pieces(self, text: bytes, values: list[tuple[Finding, str]]) -> Iterator[bytes]:
        position = 0
        for (start, end, kind, _), value in values:
            if start >= position:
                quote = _quote_for(text, start, end)
                yield text[position:start] + quote + self.pseudonyms.token(kind, value).encode() + quote
            position = max(position, end)
        yield text[position:]


def _quote_for(text: bytes, start: int, end: int) -> bytes:
    """The quote that keeps JSON inside prose valid when a number in it gives way to a pseudonym."""
    number = _JSON_NUMBER.match(text, start, end + 40)
    key = number and number.end() == end and _JSON_KEY.search(before(text, start, 20))
    return key[1] if key else b""
