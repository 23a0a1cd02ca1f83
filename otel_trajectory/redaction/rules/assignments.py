"""Rules for values that follow a sensitive name in prose, code, configuration, headers and URLs."""

from __future__ import annotations

import functools
import re

from otel_trajectory.redaction.rules import base, names
from otel_trajectory.redaction.rules.base import BLANK, QUOTE, SPACE, Rule, SensitiveValue, ValueBounds
from otel_trajectory.redaction.rules.names import NUMBER_NAME, SECRET_NAME, NameCategory, category_of

_OPERATOR = r":=|=>|===?|[:=]|：|＝"
_OWNER = r"(?: for(?: (?:the|my|our|your|this|user))?(?: [\w.@-]+){1,2}?)?"
_SEPARATOR = "|".join(
    (
        # A name and its value as two fields, as in a container's environment.
        rf"(?:{QUOTE})?,?{SPACE}*(?:{QUOTE})?[Vv]alue(?:{QUOTE})?{BLANK}*[:=]{SPACE}*",
        ": (?:str|string|String) = ",
        rf"{_OWNER}(?:{QUOTE}\]?|\*\*)?{BLANK}*(?:{_OPERATOR})(?:\*\* )?{SPACE}*",
        rf"{_OWNER} (?:is|was|to)(?: now)?:? ",
        rf"(?:是|为|改为|改成|は)(?::|：)?{BLANK}*",
        ">",
    )
)
# With a space or less after the name, only a quotation or a word with a digit is taken for a value.
_NO_SEPARATOR = rf""" (?:{QUOTE}|[^\s\d"\\]{{0,24}}\d)|[A-Za-z]{{0,12}}[\d+]"""

_NAME = f"(?:{SECRET_NAME}|{NUMBER_NAME})"
NAMED_VALUE = rf'(?:[Nn]ame|[Kk]ey){QUOTE}:{SPACE}*{QUOTE}[^"]*{_NAME}{QUOTE}|{_NAME}{QUOTE}{SPACE}*:'
"""A sensitive key in JSON. Its value may be nested, so the structure has to be walked."""

_HAS_OPERATOR = re.compile(f"{_OPERATOR}|>".encode())
_NAME_START = re.compile(rb"(?:(?<![\w.-])[\w.-]*+|\b(?:per|next|page|first|last) )\Z")
_NUMBER_OPENING = re.compile(rb"""(?:\[?\\*["'])?""")
_CODE = re.compile(
    r"[A-Za-z_][A-Za-z_.]{2,}(?:64[a-z]*)?[(\[](?:[\w.=,*()\[\]]*[()\[\]])?[a-z_.,]*"  # a call or a subscript
    r"|(?:self|this|os|process|env|settings|config|args|req|request|var|user)\.[\w.]+"
    r"|[a-z_]+\.\w*(?:token|key|secret|password|auth)|[{\[(].{0,2}|\$[A-Za-z_]+|await|lambda"
)
_VARIABLE = re.compile(r"[A-Za-z]*(?:[._][A-Za-z]+)+")
_EVERYDAY_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and any are at be blank bool boolean bytes can do empty enter expired for from here if in "
        "incorrect int invalid is it mandatory minimum missing must new no not number of ok on optional or "
        "please required reset safe same secretstr secure see set short should strong text that the this to "
        "too unknown use valid varchar was we weak what when will with wrong yes you your",
    )
)
_PASSPHRASE = re.compile(rb"[a-z]{2,20}(?: [a-z]{2,20}){2,11}(?=\r?\n|\Z)")
_PREDICATE_ENDING = re.compile(r"(?:e[dn]|ing|ly|[ai]ble|ive|[ae]nt|al|ary|ore|ect|ong|ue)\Z")


@functools.cache
def _name_pattern(endings: str) -> re.Pattern[bytes]:
    """Compiled when first needed, because `re` takes milliseconds over it."""
    return re.compile(f"({endings})(?:({_SEPARATOR})|(?={_NO_SEPARATOR}) ?)".encode())


def _name_at(text: bytes, start: int, endings: str) -> tuple[re.Match[bytes], str, NameCategory] | None:
    """The match of a name's ending and its separator at `start`, the whole name, and its category."""
    if parts := _name_pattern(endings).match(text, start):
        prefix = _NAME_START.search(base.text_before(text, start, 40))
        name = ((prefix[0] if prefix else b"") + parts[1]).decode(errors="ignore")
        if category := category_of(name):
            return parts, name, category
    return None


def _named_number(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if (named := _name_at(text, start, NUMBER_NAME)) is None:
        return None
    parts, name, category = named
    start = opening.end() if (opening := _NUMBER_OPENING.match(text, parts.end())) else parts.end()
    number = names.leading_number(category, text[start : start + 48].decode("latin-1"))
    kind = names.pseudonym_kind(category)
    return SensitiveValue(start, start + len(number), kind, name) if number else None


def _named_secret(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if (named := _name_at(text, start, SECRET_NAME)) is None:
        return None
    parts, name, category = named
    separator = parts[2] or b""
    if not separator and not parts[0].endswith(b" ") and name.isascii():  # `secretary1`, but not `密码abc123`
        return None
    bounds = base.value_bounds(text, parts.end(), to_end_of_line=name.lower().endswith("cookie"))
    if bounds.after_scheme and name.lower().endswith("authorization"):
        category = "secret"
    if category == "secret" and b":" in separator and (phrase := _passphrase_at(text, bounds)):
        return SensitiveValue(*phrase.span(), "secret", name)
    value = text[bounds.start : bounds.end].decode(errors="replace")
    is_literal = _is_quoted_literal if bounds.quoted else _is_unquoted_literal
    is_assigned = names.fits_category(category, value) and _is_assignment(value, separator, name)
    if is_assigned and is_literal(value, separator, name):
        return SensitiveValue(bounds.start, bounds.end, "secret", name)
    # A long word with many names in it must not be read again for each of them.
    return base.skip_over(bounds.start, bounds.end) if len(value) > 200 and not bounds.quoted else None


def _passphrase_at(text: bytes, bounds: ValueBounds) -> re.Match[bytes] | None:
    """The rest of the line, if it is a few words that do not read as a sentence."""
    phrase = _PASSPHRASE.match(text, bounds.start)
    return phrase if phrase and _EVERYDAY_WORDS.isdisjoint(phrase[0].decode().split()) else None


def _is_assignment(value: str, separator: bytes, name: str) -> bool:
    """Whether the name is given a value. Everyday names, as in "pass to it" and `CACHE_KEY`, need more."""
    if category_of(name) == "secret" or name.startswith("--"):
        return True
    if _HAS_OPERATOR.search(separator) and not name.endswith("_KEY"):
        return True
    return re.fullmatch(r"(?=.*\d)[\w!#$%*+/@-]+=*", value) is not None


def _is_quoted_literal(value: str, separator: bytes, name: str) -> bool:
    """Whether the quote opens a value. In `input("Password: ") + "!"` it closes a string instead."""
    name_is_quoted = b'"' in separator or b"'" in separator
    return name_is_quoted or not (b"\n" in separator or re.match(r"[),;:\]}]+(?:[\s\"']|\Z)|\s", value))


def _is_unquoted_literal(value: str, separator: bytes, name: str) -> bool:
    """Whether a value without quotes is a literal, rather than code or the rest of a sentence."""
    if len(value) < 3 or _CODE.fullmatch(value) or value.lower() in _EVERYDAY_WORDS:
        return False
    if name.lower().endswith(("." + value.lower(), "_" + value.lower())) or name == value:  # key=key
        return False
    if _HAS_OPERATOR.search(separator) and b"\n" not in separator:
        return not (b"= " in separator and _VARIABLE.fullmatch(value))
    is_certain = category_of(name) == "secret"
    # In "the password is hashed", a word may as well be the sentence going on.
    if re.fullmatch(r"[A-Za-z][a-z]*(?:-[a-z]+)*", value):
        follows_is = is_certain and separator.endswith(b"is ")
        return follows_is and len(value) >= 8 and not _PREDICATE_ENDING.search(value)
    if separator and b"\n" not in separator:
        return len(value) >= 4
    is_named = is_certain or name.startswith("--")
    return is_named and len(value) >= 6 and re.match(r"(?!\(|\d+-[a-z]+\Z).*\d", value) is not None


RULES = (
    Rule(rf"""{NUMBER_NAME}(?:{_SEPARATOR}| )?[\[\\"'+(]*[A-Za-z]{{0,2}}\d""", _named_number),
    Rule(f"{SECRET_NAME}(?:{_SEPARATOR}|{_NO_SEPARATOR})", _named_secret),
)
