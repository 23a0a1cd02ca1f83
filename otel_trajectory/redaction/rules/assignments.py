"""Values that follow a telling name in prose, code, configuration, headers and URLs."""

from __future__ import annotations

import functools
import re

from otel_trajectory.redaction.rules.base import (
    BLANK,
    QUOTE,
    SPACE,
    Extent,
    Rule,
    SensitiveValue,
    before,
    extent_at,
    nothing_in,
)
from otel_trajectory.redaction.rules.names import (
    NUMBER_LABEL,
    SECRET_LABEL,
    Label,
    fits,
    kind_of,
    label_of,
    leading_number,
)

_OPERATOR = r":=|=>|===?|[:=]|：|＝"
_OWNER = r"(?: for(?: (?:the|my|our|your|this|user))?(?: [\w.@-]+){1,2}?)?"
_LINK = "|".join(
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
_UNLINKED = rf""" (?:{QUOTE}|[^\s\d"\\]{{0,24}}\d)|[A-Za-z]{{0,12}}[\d+]"""

_LABEL = f"(?:{SECRET_LABEL}|{NUMBER_LABEL})"
NAMED_VALUE = rf'(?:[Nn]ame|[Kk]ey){QUOTE}:{SPACE}*{QUOTE}[^"]*{_LABEL}{QUOTE}|{_LABEL}{QUOTE}{SPACE}*:'
"""A telling name in JSON, whose value may be one that only a walk of the structure can reach."""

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
def _name_and_link(names: str) -> re.Pattern[bytes]:
    """Compiled when first needed, because `re` takes milliseconds over it."""
    return re.compile(f"({names})(?:({_LINK})|(?={_UNLINKED}) ?)".encode())


def _named(text: bytes, start: int, names: str) -> tuple[re.Match[bytes], str, Label] | None:
    """The label and the link that are at `start`, the whole name that the label ends, and what it says."""
    if parts := _name_and_link(names).match(text, start):
        lead = _NAME_START.search(before(text, start, 40))
        name = ((lead[0] if lead else b"") + parts[1]).decode(errors="ignore")
        if label := label_of(name):
            return parts, name, label
    return None


def _named_number(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if (named := _named(text, start, NUMBER_LABEL)) is None:
        return None
    parts, name, label = named
    start = opening.end() if (opening := _NUMBER_OPENING.match(text, parts.end())) else parts.end()
    number = leading_number(label, text[start : start + 48].decode("latin-1"))
    return SensitiveValue(start, start + len(number), kind_of(label), name) if number else None


def _named_secret(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if (named := _named(text, start, SECRET_LABEL)) is None:
        return None
    parts, name, label = named
    link = parts[2] or b""
    if not link and not parts[0].endswith(b" ") and name.isascii():  # `secretary1`, but not `密码abc123`
        return None
    extent = extent_at(text, parts.end(), to_end_of_line=name.lower().endswith("cookie"))
    if extent.after_scheme and name.lower().endswith("authorization"):
        label = "secret"
    if label == "secret" and b":" in link and (phrase := _passphrase_at(text, extent)):
        return SensitiveValue(*phrase.span(), "secret", name)
    value = text[extent.start : extent.end].decode(errors="replace")
    is_literal = _is_quotation if extent.quoted else _is_bare
    if fits(label, value) and _is_linked(value, link, name) and is_literal(value, link, name):
        return SensitiveValue(extent.start, extent.end, "secret", name)
    # A long word with many names in it must not be read again for each of them.
    return nothing_in(extent.start, extent.end) if len(value) > 200 and not extent.quoted else None


def _passphrase_at(text: bytes, extent: Extent) -> re.Match[bytes] | None:
    """A line of words that does not read as a sentence."""
    phrase = _PASSPHRASE.match(text, extent.start)
    return phrase if phrase and _EVERYDAY_WORDS.isdisjoint(phrase[0].decode().split()) else None


def _is_linked(value: str, link: bytes, name: str) -> bool:
    """A name with an everyday meaning, as in "pass to the callback" and `CACHE_KEY`, needs more to go on."""
    if label_of(name) == "secret" or name.startswith("--"):
        return True
    if _HAS_OPERATOR.search(link) and not name.endswith("_KEY"):
        return True
    return re.fullmatch(r"(?=.*\d)[\w!#$%*+/@-]+=*", value) is not None


def _is_quotation(value: str, link: bytes, name: str) -> bool:
    """Not so in `input("Password: ") + "!"`, where the quote after the name closes a string."""
    name_is_quoted = b'"' in link or b"'" in link
    return name_is_quoted or not (b"\n" in link or re.match(r"[),;:\]}]+(?:[\s\"']|\Z)|\s", value))


def _is_bare(value: str, link: bytes, name: str) -> bool:
    """Whether a value without quotes is a literal, rather than code or the rest of a sentence."""
    if len(value) < 3 or _CODE.fullmatch(value) or value.lower() in _EVERYDAY_WORDS:
        return False
    if name.lower().endswith(("." + value.lower(), "_" + value.lower())) or name == value:  # key=key
        return False
    if _HAS_OPERATOR.search(link) and b"\n" not in link:
        return not (b"= " in link and _VARIABLE.fullmatch(value))
    is_strong = label_of(name) == "secret"
    # In "the password is hashed", a word may as well be the sentence going on.
    if re.fullmatch(r"[A-Za-z][a-z]*(?:-[a-z]+)*", value):
        return is_strong and link.endswith(b"is ") and len(value) >= 8 and not _PREDICATE_ENDING.search(value)
    if link and b"\n" not in link:
        return len(value) >= 4
    is_named = is_strong or name.startswith("--")
    return is_named and len(value) >= 6 and re.match(r"(?!\(|\d+-[a-z]+\Z).*\d", value) is not None


RULES = (
    Rule(rf"""{NUMBER_LABEL}(?:{_LINK}| )?[\[\\"'+(]*[A-Za-z]{{0,2}}\d""", _named_number),
    Rule(f"{SECRET_LABEL}(?:{_LINK}|{_UNLINKED})", _named_secret),
)
