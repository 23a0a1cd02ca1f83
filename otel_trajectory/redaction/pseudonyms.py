"""Replaces sensitive values in text with pseudonyms, which are keyed digests."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from otel_trajectory.errors import logger
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.rules.base import MASK, SensitiveValue, before
from otel_trajectory.redaction.scanner import Detection, Detector
from otel_trajectory.redaction.unescape import masked, unescaped_texts

_DIGEST_BYTES = 6
_NUMBER_KINDS = frozenset({"phone", "card", "iban", "ssn", "cn_id"})

WITHHELD = "[withheld: a detector failed]"
_MAX_PASSES = 8
_JSON_KEY = re.compile(rb'(\\*"): ?\Z')
_JSON_NUMBER = re.compile(rb"\d+(?=\s*[,}])")


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = blake2b(key, digest_size=32).digest()
        self.key_id = blake2b(key=self._key, person=b"key id", digest_size=2).hexdigest()

    def token(self, kind: str, value: str) -> str:
        return f"[{kind}:{self.key_id}:{self.digest(_canonical(kind, value), _DIGEST_BYTES)}]"

    def digests(self, value: str) -> set[str]:
        """The digest that the value would have as each kind."""
        spellings = {_canonical(kind, value) for kind in ("secret", "email", "private_key", *_NUMBER_KINDS)}
        return {self.digest(spelling, _DIGEST_BYTES) for spelling in spellings}

    def digest(self, value: str, size: int) -> str:
        return blake2b(value.encode(errors="replace"), key=self._key, digest_size=size).hexdigest()


def _canonical(kind: str, value: str) -> str:
    """One spelling for the ways that a value is written, so that all of them share a pseudonym."""
    if kind == "email":
        return value.lower()
    if kind == "private_key":
        return "".join(value.split())
    if kind not in _NUMBER_KINDS:
        return value
    compact = "".join(filter(str.isalnum, value)).upper()
    # North American and Chinese mobile numbers are written without their country code as often as with it.
    national = kind == "phone" and re.fullmatch(r"(?:0086|86)?1([2-9]\d{9})", compact)
    return national[1] if national else compact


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
            for _ in range(_MAX_PASSES):
                if not (values := sorted(self._values(text, hinted), key=lambda v: (v[0].start, -v[0].end))):
                    return text.decode()
                text, hinted = b"".join(self._pieces(text, values)), [scanner.HAS_PSEUDONYM]
        except Exception as error:
            if type(error) not in self._reported:
                self._reported.add(type(error))
                # Its message may quote the text.
                logger.warning("A detector raised %s, so the text was withheld.", type(error).__name__)
            return WITHHELD
        return self.pseudonyms.token("secret", text.decode())

    def _values(self, text: bytes, hinted: list[int]) -> Iterator[tuple[SensitiveValue, str]]:
        """Each value's place in the text, and the value with its escapes decoded."""
        if scanner.HAS_PSEUDONYM in hinted:
            text = masked(text)
            hinted = scanner.hints(text)
        for reading in unescaped_texts(text, disguised=scanner.DISGUISED in hinted):
            plain = reading.text
            found = list(scanner.findings(plain, hinted if plain is text else scanner.hints(plain)))
            if self.detection:
                found += self.detection.findings(plain)
            for start, end, kind, label in found:
                value = plain[start:end].lstrip(MASK)
                start, value = end - len(value), value.rstrip(MASK)
                decoded = value.decode(errors="replace")
                if value.strip() and not self.allows(decoded) and not (label and self.allows(label)):
                    yield (
                        SensitiveValue(reading.original(start), reading.original(start + len(value)), kind),
                        decoded,
                    )

    def _pieces(self, text: bytes, values: list[tuple[SensitiveValue, str]]) -> Iterator[bytes]:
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
