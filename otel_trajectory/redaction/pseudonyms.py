"""Pseudonyms: keyed digests that stand in for sensitive values.

The digest says which value it was, and the kind says its type and shape. Stored data holds digests, so the
canonical spelling of a kind never changes.

A pseudonym is `[kind:key id:digest]`, where the digest is a keyed BLAKE2b. One value has one digest in any
case and with any spacing. A name gets a pseudonym for each word, and an address one for each line. The kind
ends in `_int` for a JSON number, and a date's kind names its layout, as in `birth_date_dmy`.
"""

from __future__ import annotations

import re
import unicodedata
from hashlib import blake2b

from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction import dates

INTEGER_SUFFIX = "_int"
"""Ends the kind of a value that was a JSON number."""

_DIGEST_BYTES = 6
_NUMBER_KINDS = frozenset({"phone", "card", "iban", "ssn", "cn_id", "id_number", "bank_account", "postcode"})
_WITH_COUNTRY_CODE = re.compile(r"(?:0086|86)?1([2-9]\d{9})")
_WORD_KINDS = frozenset({"person_name", "street_address"})
_KINDS = ("secret", "email", "private_key", "birth_date", *_NUMBER_KINDS, *_WORD_KINDS)


class Pseudonyms:
    """Makes the pseudonyms of one key. `key_id` identifies the key in each of them."""

    def __init__(self, key: bytes) -> None:
        self._key = blake2b(key, digest_size=32).digest()
        self._hash = blake2b(key=self._key, digest_size=_DIGEST_BYTES)
        self.key_id = blake2b(key=self._key, person=b"key id", digest_size=2).hexdigest()

    def pseudonym(self, kind: str, value: str) -> str:
        shape = dates.shape_of(value) if kind == "birth_date" else ""
        digest = self._hash.copy()  # which spares hashing the key again
        digest.update(_canonical(kind, value).encode(errors="replace"))
        return f"[{kind}{shape}:{self.key_id}:{digest.hexdigest()}]"

    def digests(self, value: str) -> set[str]:
        """The digest that the value would have as each kind."""
        spellings = {_canonical(kind, value) for kind in _KINDS}
        return {self.digest(spelling, _DIGEST_BYTES) for spelling in spellings}

    def digest(self, value: str, size: int) -> str:
        return blake2b(value.encode(errors="replace"), key=self._key, digest_size=size).hexdigest()


def as_integer(pseudonym: str) -> str:
    """The pseudonym with a kind which says that it stands for a JSON number, if the kind has room."""
    typed = pseudonym.replace(":", f"{INTEGER_SUFFIX}:", 1)
    return typed if PSEUDONYM.fullmatch(typed) else pseudonym


def as_text(value: object) -> object:
    """The value or, if it is the pseudonym of a JSON number, that of the same digits in a string."""
    is_pseudonym = isinstance(value, str) and PSEUDONYM.fullmatch(value)
    return str(value).replace(f"{INTEGER_SUFFIX}:", ":") if is_pseudonym else value


def _canonical(kind: str, value: str) -> str:
    """One spelling for the ways that a value is written, so that all of them share a pseudonym."""
    if kind in ("email", "mailbox"):
        return value.lower()
    if kind == "private_key":
        return "".join(value.split())
    if kind == "birth_date":
        return days.pop().isoformat() if len(days := dates.readings(value)) == 1 else value
    if kind in _WORD_KINDS:
        return " ".join(unicodedata.normalize("NFKC", value).casefold().replace("’", "'").split()).rstrip(".")
    if kind not in _NUMBER_KINDS:
        return value
    compact = "".join(filter(str.isalnum, value)).upper()
    # North American and Chinese mobile numbers are written without their country code as often as with it.
    national = kind == "phone" and _WITH_COUNTRY_CODE.fullmatch(compact)
    return national[1] if national else compact
