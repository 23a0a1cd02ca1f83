"""Redact a value of any shape, and the JSON that may be inside its strings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from otel_trajectory.model.json_values import whole_characters
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.pseudonyms import WITHHELD, Replacer
from otel_trajectory.redaction.rules.base import SCHEME
from otel_trajectory.redaction.rules.names import Label, fits, kind_of, label_of, names_evidence

MAX_DEPTH = 128
TOO_DEEP = "[cut: nested too deeply]"
TOO_LARGE = "[cut: integer too large]"

_MIN_NUMBER = 10**6
_MAX_BITS = 8192
_OPENS_JSON = re.compile(r'\s*[\[{"]')
_SCALAR = re.compile(rb'("(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*)')
_SCHEME = re.compile(rf"{SCHEME}(?=\S+\Z)")
_DESCRIBES = re.compile(
    r"(?i:type|title|description|format|pattern|\$ref|required|(?:min|max)(?:imum|length|items)|status|scopes?"
    r"|mode|method|provider|region|user|enum|expires.*|.*(?:name|url|uri|path)|(?:.*_)?(?:id|at|type))"
)
_CODE_NAME = re.compile(r"[a-z][A-Za-z0-9]*(?:[_./:-][A-Za-z0-9]+)+")
_HOLDS_A_NAME = re.compile(r"(?:.*\.)?(?:model|model_name|(?:tool|function|toolCall|provider)\.name)")
_NAME_KEYS = ("name", "key", "Name", "Key")


class Cleaner:
    """Nothing given to it is changed. Strings that need no change are returned as they are."""

    def __init__(self, replacer: Replacer, for_code_names: Cleaner | None = None) -> None:
        self._replacer = replacer
        self._for_code_names = for_code_names
        # Only the built-in patterns are known to match in encoded JSON, so others need to see every string.
        self.reads_everything = replacer.detection is not None

    def text(self, text: str, depth: int = 0) -> str:
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            return self.text(whole_characters(text), depth)
        hinted = scanner.hints(encoded)
        if not (hinted or (self.reads_everything and text and text != WITHHELD)):
            return text
        if _OPENS_JSON.match(text) and (cleaned := self._json(text, depth)) is not None:
            return cleaned
        return self._replacer.replace(encoded, hinted)

    def name(self, name: str, depth: int = 0) -> str:
        """Redact a key, or the name of a tool or a model.

        Detectors do not see one written as code, because they take `order_id` and `claude-3` for people.
        """
        if self._for_code_names and _CODE_NAME.fullmatch(name):
            return self._for_code_names.text(name, depth)
        return self.text(name, depth)

    def value(self, value: Any) -> Any:
        """Redact a JSON value, which is first looked over as a whole."""
        if isinstance(value, str):
            return self.text(value)
        try:
            if not (self.reads_everything or scanner.hints(msgspec.json.encode(value))):
                return value
        except scanner.UNENCODABLE:
            pass
        return self.walk(value)

    def walk(self, value: Any, depth: int = 0, name: str = "", label: Label | None = None) -> Any:
        """Redact every string, key and number. `label` is what `name`, or a key further out, says of it."""
        if isinstance(value, str):
            return self._leaf(value, depth, name, label)
        if value is None or isinstance(value, bool | float):
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_BITS:
                return TOO_LARGE
            if label is None and value < _MIN_NUMBER:
                return value
            cleaned = self._leaf(digits := str(value), depth, name, label)
            return value if cleaned == digits else cleaned
        if depth >= MAX_DEPTH:
            return TOO_DEEP
        if isinstance(value, Mapping):
            return self._mapping(value, depth + 1, label)
        if isinstance(value, list | tuple):
            items = [self.walk(item, depth + 1, name, label) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, bytes):
            cleaned = self._leaf(readable := value.decode(errors="replace"), depth, name, label)
            return value if cleaned == readable else cleaned.encode()
        return f"[{type(value).__name__}]"

    def _mapping(self, mapping: Mapping[Any, Any], depth: int, outer: Label | None) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        for position, (key, value) in enumerate(mapping.items()):
            name = key = key if isinstance(key, str) else str(self.walk(key, depth))
            if key in ("value", "Value"):
                name = next((mapping[k] for k in _NAME_KEYS if isinstance(mapping.get(k), str)), key)
            written = self.name(key, depth)
            # A second pass would see only the redacted name, and must find nothing new.
            seen = written if name is key else self.name(name, depth)
            label = self._label({name, seen}, outer) if outer or label_of(name) or seen != name else None
            if written in cleaned:  # two spellings of one value
                written = f"{written} ({position})"
            cleaned[written] = self.walk(value, depth, seen, label)
        return cleaned

    def _label(self, names: set[str], outer: Label | None) -> Label | None:
        """What the names say, or else the key further out. A secret stays one under any name inside it."""
        labels = [label for label in map(label_of, sorted(names)) if label]
        if outer and not all(map(_DESCRIBES.fullmatch, names)):
            labels.append(outer)
        if not labels or any(map(self._replacer.allows, names)):
            return None
        # Two weak hints, as in `credentials.pass`, make a strong one.
        is_secret = "secret" in labels or (outer == "maybe_secret" and set(map(label_of, names)) == {outer})
        return "secret" if is_secret else labels[0]

    def _leaf(self, text: str, depth: int, name: str, label: Label | None) -> str:
        if label is None:
            if self._for_code_names and _HOLDS_A_NAME.fullmatch(name):
                return self.name(text, depth)
            is_evidence = text.isdigit() and not self.reads_everything and names_evidence(name)
            return text if is_evidence and text.isascii() else self.text(text, depth)
        cleaned = self.text(text, depth)
        start = scheme.end() if (scheme := _SCHEME.match(text) or _SCHEME.match(cleaned)) else 0
        # A value that its own shape gives away keeps the pseudonym that it has everywhere else.
        if PSEUDONYM.fullmatch(cleaned, start) or self._replacer.allows(text[start:]):
            return cleaned
        label = "secret" if scheme and label == "maybe_secret" else label
        # A second pass would see `cleaned`, and must find nothing new.
        if not (fits(label, text[start:]) or fits(label, cleaned[start:])):
            return cleaned
        return text[:start] + self._replacer.pseudonyms.token(kind_of(label), text[start:])

    def _json(self, text: str, depth: int) -> str | None:
        """The text redacted as the JSON that it is, or `None` if it is not JSON."""
        try:
            parsed = msgspec.json.decode(text)
            before = msgspec.json.encode(parsed)
        except (msgspec.DecodeError, *scanner.UNENCODABLE):
            return None
        after = msgspec.json.encode(self.walk(parsed, depth + 1))
        # Quotes go missing when a key is repeated, and the value that it hid has not been looked at.
        if after == before and before.count(b'"') >= text.count('"'):
            return text
        return _respelled(text.encode(), before, after).decode()


def _respelled(written: bytes, before: bytes, after: bytes) -> bytes:
    """The JSON in its own layout, with just the strings and numbers that differ in `after` replaced."""
    pieces, old, new = _SCALAR.split(written), _SCALAR.findall(before), _SCALAR.findall(after)
    if not len(pieces) // 2 == len(old) == len(new):
        return after
    pieces[1::2] = [kept if a == b else b for kept, a, b in zip(pieces[1::2], old, new, strict=True)]
    return b"".join(pieces)
