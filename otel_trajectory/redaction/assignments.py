"""Values that follow a telling name in prose, code, configuration, headers and URLs."""

from __future__ import annotations

import re

from otel_trajectory.redaction.labels import LABEL, Label, fits, is_numeric, kind_of, label_of, leading_number
from otel_trajectory.redaction.rules import BLANK, MASK, QUOTE, SPACE, Finding, Rule, before

_OPERATOR = r":=|=>|[:=]|：|＝"
_LINK = "|".join(
    (
        # A name and its value as two fields, as in a container's environment.
        rf"(?:{QUOTE})?,?{SPACE}*(?:{QUOTE})?[Vv]alue(?:{QUOTE})?{BLANK}*[:=]{SPACE}*",
        r": (?:str|string|String) = ",
        rf"(?:{QUOTE}\]?|\*\*)?{BLANK}*(?:{_OPERATOR})(?:\*\* )?{BLANK}*",
        r"(?: for [\w.@-]+)? (?:is|was|to)(?: now)?:? ",
        rf"(?:是|为|改为|改成)(?::|：)?{BLANK}*",
        ">",
    )
)
# With nothing but a space after the name, only a quotation or a word with a digit is taken for a value.
_UNLINKED = rf""" (?:{QUOTE}|[^\s\d"\\]{{0,24}}\d)|[\d+]"""

_PARTS = re.compile(f"({LABEL})(?:({_LINK})|(?={_UNLINKED}) ?)".encode())
_NAME_START = re.compile(rb"(?:[\w.-]*|(?:per|next|page|first|last) )\Z")
_OPENING_QUOTE = re.compile(r"""[bru]?(\\*)("{3}|["'`])|“|‘|「""".encode())
_CLOSING_QUOTES = {"“".encode(): "”".encode(), "‘".encode(): "’".encode(), "「".encode(): "」".encode()}
_BARE_VALUE = re.compile(
    rb"""(?:[^\s"'`\\<&,;\0\xe2-\xef]|\\++(?!["'])|[&,;](?![\w.-]{1,40}[=:]|[\s"'\\\0]|\Z)|<(?!/))*+"""
)
_HEADER_VALUE = re.compile(rb"""[^\r\n"'\\\0]*""")
_SCHEME = re.compile(rb"(?i:bearer|basic|token|apikey|bot|negotiate) +")
_CODE = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|(?:self|this|os|process|env|settings|config|args|req|request|var|user)\.[\w.]+"
    r"|[{\[(].{0,2}|\$\w+|=.*|[A-Za-z_.]*(?i:password|_key|apikey|_token|_secret)|password|token|secret"
)
_EVERYDAY_WORDS = frozenset(
    """a an and any are at be blank bool boolean bytes can correct do empty enter expired for from here if in
    incorrect int invalid is it mandatory minimum missing must new no not number of ok on optional or please
    required reset safe same secretstr secure see set short should strong text that the this to too unknown
    use valid varchar was we weak what when will with wrong yes you your""".split()  # noqa: SIM905
)


def _assigned_value(text: bytes, start: int, end: int) -> Finding | None:
    parts = _PARTS.match(text, start)
    if parts is None:
        return None
    lead = _NAME_START.search(before(text, start, 40))
    name = ((lead[0] if lead else b"") + parts[1]).decode(errors="ignore")
    if (label := label_of(name)) is None:
        return None
    link, start = (parts[2] or b"").strip(), parts.end()
    quote = _OPENING_QUOTE.match(text, start)
    if quote:
        start = quote.end()
    if is_numeric(label):
        number = leading_number(label, text[start : start + 48].decode("latin-1"))
        return Finding(start, start + len(number), kind_of(label), name) if number else None
    if not link and not (quote or _is_flag_or_password(name)):
        return None
    if scheme := _SCHEME.match(text, start):
        start, label = scheme.end(), "secret" if name.lower().endswith("authorization") else label
    end = _quoted_end(text, start, quote) if quote else _bare_end(text, start, name)
    value = text[start:end].decode(errors="replace")
    if not fits(label, value) or not (_is_quotation(value, link) if quote else _is_bare(value, link, label)):
        return Finding(start, end, "")
    return Finding(start, end, "secret", name)


def _is_flag_or_password(name: str) -> bool:
    return name.startswith("--") or label_of(name) == "secret"


def _quoted_end(text: bytes, start: int, opening: re.Match[bytes]) -> int:
    """Where the quotation closes, at its own depth of escaping, or else where its line ends."""
    depth = len(opening[1] or b"")
    closing = re.escape(opening[2] or _CLOSING_QUOTES[opening[0]])
    # A backslash run is always consumed whole, so that it is read once.
    for match in re.compile(rb"(\\++)(" + closing + rb")?|(" + closing + rb")").finditer(text, start):
        backslashes = len(match[1] or b"")
        if match[2] or match[3]:
            if backslashes % (2 * depth + 2) == depth:
                return match.end(1) - depth if match[1] else match.start()
            if backslashes < depth:  # the string around it closes: the value was cut short
                return match.start()
    return len(text)


def _bare_end(text: bytes, start: int, name: str) -> int:
    is_header = name.lower().endswith("cookie")
    match = (_HEADER_VALUE if is_header else _BARE_VALUE).match(text, start)
    value = match[0].rstrip(b" .,:;") if match else b""
    unopened = bytes(close for opened, close in (b"()", b"[]", b"{}") if opened not in value)
    return start + len(value.rstrip(unopened + b".,"))


def _is_quotation(value: str, link: bytes) -> bool:
    """Not so in `input("Password: ") + "!"`, where the quote after the name closes a string."""
    is_after_string = (
        b'"' not in link and b"'" not in link and re.match(r"[),;\]}]+(?:[\s\"']|\Z)| [+%] ", value)
    )
    return not is_after_string and value.strip(MASK.decode()) != ""


def _is_bare(value: str, link: bytes, label: Label) -> bool:
    if _CODE.fullmatch(value) or value.lower() in _EVERYDAY_WORDS or len(value) < 3:
        return False
    if re.search(_OPERATOR.encode() + b"|>", link):
        return label == "secret" or not re.fullmatch(r"[A-Za-z]+(?:[._][A-Za-z]+)+", value)
    # In a sentence, as in "the password is hashed", a word may as well be the sentence going on.
    if re.fullmatch(r"[A-Za-z][a-z]*(?:-[a-z]+)*", value):
        return link.endswith(b"is") and label == "secret" and _is_unlike_a_predicate(value)
    return len(value) >= 6 or (bool(link) and len(value) >= 4)


def _is_unlike_a_predicate(word: str) -> bool:
    return len(word) >= 8 and not re.search(
        r"(?:e[dn]|ing|ly|[ai]ble|ive|[ae]nt|al|ary|ore|ect|ong|ue)\Z", word
    )


RULES = (Rule(f"{LABEL}(?:{_LINK}|{_UNLINKED})", _assigned_value),)

NAMED_VALUE = rf"""(?:name|key|Name|Key){QUOTE}:{SPACE}*{QUOTE}[^"]*?{LABEL}{QUOTE}|{LABEL}{QUOTE}{SPACE}+:"""
"""What else, in JSON, marks a value that only a walk of the structure can pair with its name."""
