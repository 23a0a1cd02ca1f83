"""Replaces the sensitive values in a text or a JSON value, also where a string holds more JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from otel_trajectory.errors import WarnOnce
from otel_trajectory.model.json_values import whole_characters
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.policy import MAX_DEPTH, ToolFieldFilter, wildcard_pattern
from otel_trajectory.redaction.pseudonyms import Pseudonyms
from otel_trajectory.redaction.rules import names
from otel_trajectory.redaction.rules.base import MASK, SCHEME, text_before
from otel_trajectory.redaction.rules.names import NameCategory, category_of
from otel_trajectory.redaction.unescape import mask_pseudonyms, unescaped_texts

TOO_DEEP = "[cut: nested too deeply]"
TOO_LARGE = "[cut: integer too large]"
WITHHELD = "[withheld: a detector failed]"

_MAX_PASSES = 8
_MIN_SENSITIVE_NUMBER = 10**6
_MAX_INTEGER_BITS = 8192
_OPENS_JSON = re.compile(r'\s*[\[{"]')
_SCALAR = re.compile(rb'("(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*)')
_SCHEME = re.compile(rf"{SCHEME}(?=\S+\Z)")
_METADATA_KEY = re.compile(
    r"(?i:type|title|description|format|pattern|\$ref|required|(?:min|max)(?:imum|length|items)|status|scopes?"
    r"|mode|method|provider|region|user|enum|expires.*|.*(?:name|url|uri|path)|(?:.*_)?(?:id|at|type))"
)
_CODE_NAME = re.compile(r"[a-z][A-Za-z0-9]*(?:[_./:-][A-Za-z0-9]+)+")
_KEY_OF_A_NAME = re.compile(r"(?:.*\.)?(?:model|model_name|(?:tool|function|toolCall|provider)\.name)")
_NAME_KEYS = ("name", "key", "Name", "Key")
_JSON_KEY = re.compile(rb'(\\*"): ?\Z')
_JSON_NUMBER = re.compile(rb"\d+(?=\s*[,}])")

_Replacement = tuple[int, int, str]  # start, end and pseudonym


class RedactionPolicy(msgspec.Struct, frozen=True):
    """What to apply to each kind of field of a record or a span."""

    content: ValueRedactor
    identifiers: ValueRedactor
    """For the ids that link a run's parts. It has only the built-in rules, which never raise."""
    run_id: Callable[[str], str]
    tool_fields: ToolFieldFilter | None
    keep_content: bool


class ValueRedactor:
    """Applies the built-in rules and `detectors` to texts and JSON values, and never changes its input.

    `for_code_names`, if given, redacts the names that detectors must not see.
    """

    def __init__(
        self,
        pseudonyms: Pseudonyms,
        allowed: Sequence[str],
        detectors: Sequence[scanner.Detector] = (),
        for_code_names: ValueRedactor | None = None,
    ) -> None:
        self._pseudonyms = pseudonyms
        self._is_allowed = wildcard_pattern(allowed).match
        self._detectors = scanner.UserDetectors(detectors)
        self._for_code_names = for_code_names
        self._warn_once = WarnOnce()
        # Only the built-in patterns are known to match in encoded JSON, so detectors must see every string.
        self.has_detectors = bool(detectors)

    def text(self, text: str, depth: int = 0) -> str:
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            return self.text(whole_characters(text), depth)
        matched = scanner.matching_patterns(encoded)
        if not (matched or (self.has_detectors and text and text != WITHHELD)):
            return text
        if _OPENS_JSON.match(text) and (redacted := self._json(text, depth)) is not None:
            return redacted
        return self._plain_text(encoded, matched)

    def name(self, name: str, depth: int = 0) -> str:
        """Redact a key, or the name of a tool or a model.

        Detectors do not see one written as code, because they take `order_id` and `claude-3` for people.
        """
        if self._for_code_names and _CODE_NAME.fullmatch(name):
            return self._for_code_names.text(name, depth)
        return self.text(name, depth)

    def value(self, value: Any) -> Any:
        """Redact a JSON value. One search of its encoded form spares walking a clean one."""
        if isinstance(value, str):
            return self.text(value)
        try:
            if not (self.has_detectors or scanner.matching_patterns(msgspec.json.encode(value))):
                return value
        except scanner.UNENCODABLE:
            pass
        return self.walk(value)

    def walk(self, value: Any, depth: int = 0, name: str = "", category: NameCategory | None = None) -> Any:
        """Redact every string, key and number. `category` is that of the key `name`, or of one around it."""
        if isinstance(value, str):
            return self._string(value, depth, name, category)
        if value is None or isinstance(value, bool | float):
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_INTEGER_BITS:
                return TOO_LARGE
            if category is None and value < _MIN_SENSITIVE_NUMBER:
                return value
            redacted = self._string(digits := str(value), depth, name, category)
            return value if redacted == digits else redacted
        if depth >= MAX_DEPTH:
            return TOO_DEEP
        if isinstance(value, Mapping):
            return self._mapping(value, depth + 1, category)
        if isinstance(value, list | tuple):
            items = [self.walk(item, depth + 1, name, category) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, bytes):
            redacted = self._string(readable := value.decode(errors="replace"), depth, name, category)
            return value if redacted == readable else redacted.encode()
        return f"[{type(value).__name__}]"

    def _mapping(self, mapping: Mapping[Any, Any], depth: int, outer: NameCategory | None) -> dict[str, Any]:
        redacted: dict[str, Any] = {}
        for position, (key, value) in enumerate(mapping.items()):
            name = key = key if isinstance(key, str) else str(self.walk(key, depth))
            if key in ("value", "Value"):
                name = next((mapping[k] for k in _NAME_KEYS if isinstance(mapping.get(k), str)), key)
            new_key = self.name(key, depth)
            # A second pass would see only the redacted name, and must find nothing new.
            new_name = new_key if name is key else self.name(name, depth)
            may_be_sensitive = outer or category_of(name) or new_name != name
            category = self._category({name, new_name}, outer) if may_be_sensitive else None
            if new_key in redacted:  # two spellings of one value
                new_key = f"{new_key} ({position})"
            redacted[new_key] = self.walk(value, depth, new_name, category)
        return redacted

    def _category(self, keys: set[str], outer: NameCategory | None) -> NameCategory | None:
        """The category of a key's spellings, or else the enclosing key's. A secret's fields are secret."""
        own = [category_of(key) for key in sorted(keys)]
        categories = [category for category in own if category]
        if outer and not all(map(_METADATA_KEY.fullmatch, keys)):
            categories.append(outer)
        if not categories or any(map(self._is_allowed, keys)):
            return None
        # Two ambiguous names, as in `credentials.pass`, make a certain one.
        is_secret = "secret" in categories or (outer == "maybe_secret" and set(own) == {outer})
        return "secret" if is_secret else categories[0]

    def _string(self, text: str, depth: int, name: str, category: NameCategory | None) -> str:
        if category is None:
            if self._for_code_names and _KEY_OF_A_NAME.fullmatch(name):
                return self.name(text, depth)
            is_reference = text.isdigit() and not self.has_detectors and names.names_a_reference(name)
            return text if is_reference and text.isascii() else self.text(text, depth)
        redacted = self.text(text, depth)
        start = scheme.end() if (scheme := _SCHEME.match(text) or _SCHEME.match(redacted)) else 0
        # A value that a rule found by its format keeps the pseudonym that it has everywhere else.
        if PSEUDONYM.fullmatch(redacted, start) or self._is_allowed(text[start:]):
            return redacted
        category = "secret" if scheme and category == "maybe_secret" else category
        # A second pass would see `redacted`, and must find nothing new.
        if not any(names.fits_category(category, each[start:]) for each in (text, redacted)):
            return redacted
        return text[:start] + self._pseudonyms.pseudonym(names.pseudonym_kind(category), text[start:])

    def _json(self, text: str, depth: int) -> str | None:
        """The text redacted as a JSON value, or `None` if it is not JSON."""
        try:
            parsed = msgspec.json.decode(text)
            original = msgspec.json.encode(parsed)
        except (msgspec.DecodeError, *scanner.UNENCODABLE):
            return None
        redacted_json = msgspec.json.encode(self.walk(parsed, depth + 1))
        # Quotes go missing when a key is repeated, and the value that it hid has not been looked at.
        if redacted_json == original and original.count(b'"') >= text.count('"'):
            return text
        return _in_original_layout(text.encode(), original, redacted_json).decode()

    def _plain_text(self, text: bytes, matched: list[int]) -> str:
        """Replace the values in a text that is not JSON. `matched` is the result of `matching_patterns`."""
        try:
            # Taking a value out can uncover the edge of the next, and a second redaction must find nothing.
            for _ in range(_MAX_PASSES):
                if not (found := list(self._find(text, matched))):
                    return text.decode()
                text, matched = _replaced(text, found), [scanner.HAS_PSEUDONYM]
        except Exception as error:  # its message may quote the text, so only its type is logged
            self._warn_once(f"A detector raised {type(error).__name__}, so the text was withheld.")
            return WITHHELD
        return self._pseudonyms.pseudonym("secret", text.decode())

    def _find(self, text: bytes, matched: list[int]) -> Iterator[_Replacement]:
        """The offsets and the pseudonym of each value in the text that is not on the allow-list."""
        if scanner.HAS_PSEUDONYM in matched:
            text = mask_pseudonyms(text)
            matched = scanner.matching_patterns(text)
        for unescaped in unescaped_texts(text, has_escape=scanner.HAS_ESCAPE in matched):
            plain = unescaped.text
            patterns = matched if plain is text else scanner.matching_patterns(plain)
            found = list(scanner.find_built_in(plain, patterns)) if patterns else []
            if self.has_detectors:
                found += self._detectors.find(plain)
            for start, end, kind, name in found:
                value = plain[start:end].lstrip(MASK)
                start, value = end - len(value), value.rstrip(MASK)
                decoded = value.decode(errors="replace")
                if value.strip() and not self._is_allowed(decoded) and not (name and self._is_allowed(name)):
                    start, end = map(unescaped.original_offset, (start, start + len(value)))
                    yield start, end, self._pseudonyms.pseudonym(kind, decoded)


def _replaced(text: bytes, replacements: list[_Replacement]) -> bytes:
    """The text with the replacements made. Overlapping ones all give way to the first and longest."""
    pieces, position = [], 0
    for start, end, pseudonym in sorted(replacements, key=lambda each: (each[0], -each[1])):
        if start >= position:
            quote = _quote_for(text, start, end)
            pieces += [text[position:start], quote, pseudonym.encode(), quote]
        position = max(position, end)
    return b"".join([*pieces, text[position:]])


def _quote_for(text: bytes, start: int, end: int) -> bytes:
    """The quote that keeps JSON inside prose valid when a number in it is replaced by a pseudonym."""
    number = _JSON_NUMBER.match(text, start, end + 40)
    key = number and number.end() == end and _JSON_KEY.search(text_before(text, start, 20))
    return key[1] if key else b""


def _in_original_layout(written: bytes, original: bytes, redacted_json: bytes) -> bytes:
    """The JSON as `written`, with only the strings and numbers that redaction changed replaced."""
    pieces, old, new = _SCALAR.split(written), _SCALAR.findall(original), _SCALAR.findall(redacted_json)
    if not len(pieces) // 2 == len(old) == len(new):
        return redacted_json
    pieces[1::2] = [kept if a == b else b for kept, a, b in zip(pieces[1::2], old, new, strict=True)]
    return b"".join(pieces)
