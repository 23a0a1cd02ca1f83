"""Replaces the sensitive values in a text or a JSON value, also where a string holds more JSON."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from otel_trajectory.errors import WarnOnce
from otel_trajectory.model.json_values import whole_characters
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction import known_values, scanner
from otel_trajectory.redaction.known_values import KnownValues
from otel_trajectory.redaction.policy import MAX_DEPTH, ToolFieldFilter, wildcard_pattern
from otel_trajectory.redaction.pseudonyms import Pseudonyms, as_integer
from otel_trajectory.redaction.rules import json_fields, looks, names
from otel_trajectory.redaction.rules.base import MASK, text_before
from otel_trajectory.redaction.rules.json_fields import UNNAMED, Field
from otel_trajectory.redaction.rules.literals import SCHEME
from otel_trajectory.redaction.unescape import mask_pseudonyms, unescaped_texts

TOO_DEEP = "[cut: nested too deeply]"
TOO_LARGE = "[cut: integer too large]"
WITHHELD = "[withheld: a detector failed]"

_MAX_PASSES = 8
_MAX_SKIPPED_DEPTH = 4
_MAX_CLEAN_TEXTS = 20_000
_MIN_SENSITIVE_NUMBER = 10**6
_MAX_INTEGER_BITS = 8192
_OPENS_JSON = re.compile(r'\s*[\[{"]')
_SCALAR = re.compile(rb'("(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*)')
_CODE_NAME = re.compile(r"[a-z][A-Za-z0-9]*(?:[_./:-][A-Za-z0-9]+)+")
_KEY_OF_A_NAME = re.compile(r"(?:.*\.)?(?:model|model_name|(?:tool|function|toolCall|provider)\.name)")
_VERSION = re.compile(r"(?:[\w./-]{1,60}[@-])?v?\d+(?:\.\d+)+(?:[+.-][A-Za-z\d]{1,12}){0,8}")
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
    key_id: str

    def in_run(self, run_id: str | None, trace_id: str | None) -> RedactionPolicy:
        """This policy for one run, whose content is also searched for the values that the run has had."""
        return msgspec.structs.replace(
            self, content=self.content.with_known(self.known_values(run_id, trace_id))
        )

    def release(self, release: str) -> str:
        """An application's release. A version stays whole, though it may pass for a phone or an email."""
        return release if _VERSION.fullmatch(release) else self.identifiers.text(release)

    def known_values(self, run_id: str | None, trace_id: str | None) -> KnownValues:
        return KnownValues(self.key_id, run_id and self.run_id(run_id), trace_id)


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
        # The hashes of texts in which nothing was found. Keys, system prompts and short values recur.
        self._clean: set[int] = set()
        self.known: KnownValues | None = None
        self.without_known = self

    def with_known(self, known: KnownValues) -> ValueRedactor:
        """A copy that adds to `known` what it finds by a name, and replaces those values anywhere."""
        redactor = copy.copy(self)
        redactor.known = known
        return redactor

    def may_hold_known(self, text: str) -> bool:
        return self.known is not None and self.known.may_be_in(text)

    def text(self, text: str, depth: int = 0) -> str:
        if hash(text) in self._clean and not self.may_hold_known(text):
            return text
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            return self.text(whole_characters(text), depth)
        matched = scanner.matching_patterns(encoded)
        redacted = text
        if matched or (self.has_detectors and text and text != WITHHELD) or self.may_hold_known(text):
            as_json = self._json(text, depth) if _OPENS_JSON.match(text) else None
            redacted = as_json or self._plain_text(encoded, matched)
        # An escape may hide a value that some run comes to know later.
        if redacted == text and scanner.HAS_ESCAPE not in matched:
            if len(self._clean) >= _MAX_CLEAN_TEXTS:
                self._clean.clear()
            self._clean.add(hash(text))
        return redacted

    def name(self, name: str, depth: int = 0) -> str:
        """Redact a key, or the name of a tool or a model.

        Detectors do not see one written as code, because they take `order_id` and `claude-3` for people.
        """
        if self._for_code_names and _CODE_NAME.fullmatch(name):
            return self._for_code_names.text(name, depth)
        return self.text(name, depth)

    def whole(self, value: Any) -> Any:
        """Redact a value that stands alone. What a later key gives away also goes from earlier in it."""
        changes = known_values.changes()
        redacted = self.value(value)
        return redacted if self.known is None or changes == known_values.changes() else self.value(redacted)

    def value(self, value: Any) -> Any:
        """Redact a JSON value. One search of its encoded form spares walking a clean one."""
        if isinstance(value, str):
            return self.text(value)
        return value if self._is_clean(value) else self.walk(value)

    def _is_clean(self, value: Any) -> bool:
        """Whether a search of the value's JSON shows it to be clean. Bytes do not show, being base64."""
        if self.has_detectors:
            return False
        try:
            encoded = msgspec.json.encode(value)
            is_suspect = scanner.matching_patterns(encoded) or self.may_hold_known(encoded.decode())
            return not is_suspect and bool(msgspec.json.decode(encoded) == value)
        except (msgspec.DecodeError, *scanner.UNENCODABLE):
            return False

    def walk(self, value: Any, depth: int = 0, field: Field = UNNAMED) -> Any:
        """Redact every string, key and number. `field` is what the structure around the value says of it."""
        if isinstance(value, str):
            return self._string(value, depth, field)
        if value is None or isinstance(value, bool | float):
            return value
        if isinstance(value, int):
            return self._integer(value, depth, field)
        if depth >= MAX_DEPTH:
            return TOO_DEEP
        # Most of an object that holds something sensitive is usually clean. Deeper down it is not asked
        # again, which keeps the time linear.
        if (
            0 < depth <= _MAX_SKIPPED_DEPTH
            and field == Field(field.name)
            and self._is_clean({field.name: value})
        ):
            return value
        if isinstance(value, Mapping):
            return self._mapping(value, depth + 1, field)
        if isinstance(value, list | tuple):
            items = self._items(value, depth + 1, field)
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, bytes):
            redacted = self._string(readable := value.decode(errors="replace"), depth, field)
            return value if redacted == readable else redacted.encode()
        return f"[{type(value).__name__}]"

    def _items(self, items: Sequence[Any], depth: int, outer: Field) -> list[Any]:
        if json_fields.is_command(items, outer):
            words = self.text(" ".join(items), depth).split(" ")
            if len(words) == len(items):
                return words
        fields = json_fields.of_items(items, outer)
        return [self.walk(item, depth, field) for item, field in zip(items, fields, strict=False)]

    def _integer(self, value: int, depth: int, field: Field) -> int | str:
        if value.bit_length() > _MAX_INTEGER_BITS:
            return TOO_LARGE
        if field.category is None and value < _MIN_SENSITIVE_NUMBER:
            return value
        redacted = self._string(digits := str(value), depth, field)
        if redacted == digits:
            return value
        return as_integer(redacted)

    def _mapping(self, mapping: Mapping[Any, Any], depth: int, outer: Field) -> dict[str, Any]:
        keys = [key if isinstance(key, str) else str(self.walk(key, depth)) for key in mapping]
        values = list(mapping.values())
        new_keys = keys if self._are_clean(keys) else [self.name(key, depth) for key in keys]
        fields = json_fields.of_object(keys, values, outer)
        if new_keys != keys:  # a second pass would see only the redacted keys, and must find nothing new
            again = json_fields.of_object(new_keys, values, outer)
            fields = [one if one.category else other for one, other in zip(fields, again, strict=True)]
        redacted: dict[str, Any] = {}
        for position, (key, value, field) in enumerate(zip(new_keys, values, fields, strict=True)):
            if field.category and self._is_allowed(field.name):
                field = Field(field.name)
            # Two spellings of one value have one pseudonym.
            redacted[f"{key} ({position})" if key in redacted else key] = self.walk(value, depth, field)
        return redacted

    def _string(self, text: str, depth: int, field: Field) -> str:
        name, category = field.name, field.category
        if category is None:
            if self._for_code_names and _KEY_OF_A_NAME.fullmatch(name):
                return self.name(text, depth)
            if variable := json_fields.variable_in(text, name):
                value = self._string(text[len(variable.name) + 1 :], depth, variable)
                return self.text(f"{variable.name}={value}", depth)
            if not (text.isdigit() and json_fields.is_plain_number(text, name)):
                return self.text(text, depth)
            return self._plain_text(text.encode(), []) if self.has_detectors or self.known else text
        redacted = self.without_known.text(text, depth)
        scheme = category in names.SECRETS and (SCHEME.match(text) or SCHEME.match(redacted))
        start, category = (
            (scheme.end(), "secret") if scheme and " " not in text[scheme.end() :] else (0, category)
        )
        value, kind = text[start:], looks.pseudonym_kind(category)
        # A value that a rule found by its format keeps the pseudonym that it has everywhere else.
        if (whole := PSEUDONYM.fullmatch(redacted, start)) and kind not in ("person_name", "street_address"):
            self._remember(whole["kind"], value)
            return redacted
        # A second pass would see `redacted`, and must find nothing new.
        is_partly_redacted = kind != "secret" and PSEUDONYM.search(value)
        fits = not is_partly_redacted and any(
            looks.fits(category, each[start:], name) for each in (text, redacted)
        )
        if not fits or self._is_allowed(value):
            return self.text(text, depth) if self.known is not None else redacted
        pieces, position = [text[:start]], 0
        for first, last in looks.parts_of(category, value):
            self._remember(kind, value[first:last])
            pieces += [value[position:first], self._pseudonyms.pseudonym(kind, value[first:last])]
            position = last
        return "".join([*pieces, value[position:]])

    def _are_clean(self, keys: list[str]) -> bool:
        return self._clean.issuperset(map(hash, keys)) and not self.may_hold_known("\n".join(keys))

    def _remember(self, kind: str, value: str) -> None:
        if self.known is not None:
            self.known.add(kind, value)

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
            if self.known:
                found += scanner.in_bytes(readable := plain.decode(), list(self.known.find(readable)))
            covered = 0
            for start, end, kind, name in sorted(found, key=lambda each: (each.start, -each.end)):
                if end <= covered and not name:
                    continue
                value = plain[start:end].lstrip(MASK)
                start, value = end - len(value), value.rstrip(MASK)
                decoded = value.decode(errors="replace")
                if value.strip() and not self._is_allowed(decoded) and not (name and self._is_allowed(name)):
                    if name or kind == "person_name":
                        self._remember(kind, decoded)
                    covered = max(covered, end)
                    end = unescaped.original_offset(start + len(value), is_end=True)
                    yield unescaped.original_offset(start), end, self._pseudonyms.pseudonym(kind, decoded)


def _replaced(text: bytes, replacements: list[_Replacement]) -> bytes:
    """The text with the replacements made. Overlapping ones all give way to the first and longest."""
    pieces, position = [], 0
    for start, end, pseudonym in sorted(replacements, key=lambda each: (each[0], -each[1])):
        if start >= position:
            quote = _quote_for(text, start, end) if text[start:end].isdigit() else b""
            written = (as_integer(pseudonym) if quote else pseudonym).encode()
            pieces += [text[position:start], quote, written, quote]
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
