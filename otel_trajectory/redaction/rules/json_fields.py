"""Tells what each member of a JSON object or array holds, from its key and from the members beside it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from otel_trajectory.redaction.rules import looks, names
from otel_trajectory.redaction.rules.credentials import PEM_HEADER
from otel_trajectory.redaction.rules.vocabulary import Category

_NAMING_KEY = re.compile(
    r"(?i:\w*(?:name|key|selector|label|field|element|locator)|id|type|description|placeholder|header|variable|target|css|xpath)"
)
_VALUE_KEY = re.compile(r"(?i:\w*value|values|val|text|keys|input|default)")
_HEADINGS_KEY = re.compile(r"(?i:columns?|column_?names|cols|headers?|fields)")
_CONTACT_KEY = re.compile(
    r"(?i:to|from|number|.*(?:contact|caller|callee|recipient|sender|sms).*)|.*[^\0-\x7f].*|"
)
_NAMING_WORD = re.compile(r"[\w.-]+")
_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]{0,80}(?==[^=\n]*\Z)")
_PEM_HEADER = re.compile(PEM_HEADER)
_MAX_LABEL_LENGTH = 120
_MAX_CACHED_LENGTH = 1000
_MAX_DESCRIBED_MEMBERS = 50


class Field(NamedTuple):
    """The name of a value and its category. `columns` are those of the cells, if it is rows or a row."""

    name: str = ""
    category: Category | None = None
    columns: tuple[Field, ...] = ()


UNNAMED = Field()


def of_object(keys: list[str], values: list[Any], outer: Field) -> Sequence[Field]:
    """The field of each member. The members of a secret are secret, unless they only describe it."""
    # Objects of one shape recur, so what their keys alone say is cached.
    by_keys = _by_keys if sum(map(len, keys)) < _MAX_CACHED_LENGTH else _by_keys.__wrapped__
    own, depends_on_values = by_keys(tuple(keys), outer)
    if not depends_on_values:
        return own
    fields = list(own)
    texts = {key: value for key, value in zip(keys, values, strict=True) if isinstance(value, str)}
    for index, (key, value) in enumerate(zip(keys, values, strict=True)):
        if fields[index].category and not outer.category:
            continue
        if _VALUE_KEY.fullmatch(key) and (named := _named_by(texts, key)):
            fields[index] = named
        elif key in ("data", "stringData") and texts.get("kind") == "Secret":
            fields[index] = Field("data", "secret")
        elif key.lower() == "name" and _is_owner_of_email(value, texts.values()):
            fields[index] = Field(key, "maybe_name")
        elif value and isinstance(value, list) and isinstance(value[0], list | tuple):
            headings = next(
                (each for name, each in zip(keys, values, strict=True) if _HEADINGS_KEY.fullmatch(name)), ()
            )
            fields[index] = Field(key, None, _columns(headings) if headings is not value else ())
    return fields


@functools.lru_cache(maxsize=1024)
def _by_keys(keys: tuple[str, ...], outer: Field) -> tuple[tuple[Field, ...], bool]:
    """The fields that the keys alone give, and whether the values may give others."""
    fields = []
    for key, category in zip(keys, names.categories_of(keys, outer.name), strict=True):
        if category == outer.category == "maybe_secret":  # two doubtful names, as in `credentials.pass`
            category = "secret"
        elif outer.category == "maybe_name" and key.lower() in ("first", "middle", "last", "given", "family"):
            category = "person_name"
        elif outer.category and not category and (outer.name == "data" or not names.is_about(key)):
            is_value = (
                _VALUE_KEY.fullmatch(key) or "data" in (key, outer.name) or outer.category == "person_name"
            )
            category = outer.category if is_value else names.less_certain(outer.category)
        fields.append(Field(key, category))
    has_email = any("mail" in key.lower() for key in keys)
    is_described = any(
        _VALUE_KEY.fullmatch(key) or _HEADINGS_KEY.fullmatch(key) or key == "kind" for key in keys
    )
    return tuple(fields), len(keys) <= _MAX_DESCRIBED_MEMBERS and (has_email or is_described)


def of_items(items: Sequence[Any], outer: Field) -> Iterable[Field]:
    """The field of each item: of a row, a pair of name and value, a command's words or a key's lines."""
    first = items[0] if items else None
    if isinstance(first, list | tuple):
        is_table = not outer.columns and len(items) > 1 and not any(map(_may_be_data, first))
        return (
            [outer, *repeat(outer._replace(columns=_columns(first)), len(items))]
            if is_table
            else repeat(outer)
        )
    if len(outer.columns) == len(items):
        return outer.columns
    fields, rest = [outer], outer
    for item in items:
        line = (
            next((each for each in item.values() if _is_pem_header(each)), "")
            if isinstance(item, Mapping)
            else item
        )
        if _is_pem_header(line):
            rest = Field(outer.name, "private_key")
        name = item.decode(errors="replace") if isinstance(item, bytes) else item
        is_naming = isinstance(name, str) and len(name) < 80 and (len(items) == 2 or name.startswith("--"))
        category = names.category_of(name) if is_naming and _NAMING_WORD.fullmatch(name) else None
        # Two words may as well be a list of field names, so the second must look the part.
        fields.append(
            Field(name, category if name[0] == "-" else names.less_certain(category)) if category else rest
        )
    return fields


def is_command(items: Sequence[Any], outer: Field) -> bool:
    """Whether the items are the words of a command, which are read as one line."""
    return outer.name in names.COMMAND_KEYS and all(
        isinstance(word, str) and " " not in word for word in items
    )


def variable_in(text: str, key: str) -> Field | None:
    """The field of a sensitive `NAME=value` in an environment's list, where the value is all the rest."""
    variable = key in ("Env", "env", "environment") and _VARIABLE.match(text)
    category = names.category_of(variable[0]) if variable else None
    return Field(variable[0], category) if variable and category else None


def is_plain_number(digits: str, name: str) -> bool:
    """Whether the key says that digits which pass for a card or a phone number are neither."""
    return digits.isascii() and (
        names.names_a_reference(name) or (len(digits) < 14 and not _CONTACT_KEY.fullmatch(name))
    )


def _named_by(texts: dict[str, str], value_key: str) -> Field | None:
    """The field that a `name` or a `selector` beside the value names, as in an environment or a form."""
    for key, label in texts.items():
        if key != value_key and len(label) <= _MAX_LABEL_LENGTH and _NAMING_KEY.fullmatch(key):
            if key.lower() == "type" and label == "SecureString":
                return Field(label, "secret")
            if (category := names.category_of_label(label)) and (key != "type" or category != "maybe_secret"):
                return Field(label, category)
    return None


def _columns(headings: Any) -> tuple[Field, ...]:
    if not isinstance(headings, list | tuple):
        return ()
    titles = [each.get("name") if isinstance(each, Mapping) else each for each in headings]
    keys = [title if isinstance(title, str) else "" for title in titles]
    categories = names.categories_of(keys)
    return tuple(map(Field, keys, categories)) if any(categories) else ()


def _may_be_data(cell: Any) -> bool:
    return not isinstance(cell, str) or len(cell) > 40 or "/" in cell or looks.is_like_a_password(cell)


def _is_pem_header(line: Any) -> bool:
    return isinstance(line, str) and "-----END" not in line and _PEM_HEADER.search(line, 0, 100) is not None


def _is_owner_of_email(name: Any, texts: Iterable[str]) -> bool:
    """Whether a word of the name is in a mailbox beside it, which tells a person from a shop or a product."""
    mailboxes = [text.partition("@")[0].lower() for text in texts if "@" in text and len(text) < 80]
    if not (mailboxes and isinstance(name, str)):
        return False
    return any(
        word in mailbox for word in names.words_of(name[:80]) if len(word) > 2 for mailbox in mailboxes
    )
