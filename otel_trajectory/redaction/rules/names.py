"""Classifies JSON keys and variable names, such as `password`, by the sensitive value that they hold."""

from __future__ import annotations

import functools
import re
from typing import Literal

from otel_trajectory.redaction.rules.base import START

NameCategory = Literal["secret", "maybe_secret", "pin", "phone", "card", "iban", "ssn", "cn_id"]

_KEY_PURPOSES = "api|access|secret|private|signing|encryption|master|license|account|subscription|app|auth"
_NAMES: dict[NameCategory, str] = {
    "secret": (
        rf"(?i:pass(?:word|wd|phrase|code)[s\d]?|secrets?|(?:{_KEY_PURPOSES})[ _.-]?keys?|secret_key_base"
        r"|(?:access|refresh|auth|api|bearer|session|security)[_.-]?token"
        r"|(?:db|sql|redis|smtp|mail|ftp|ssh|admin|root|user)[_.-]?(?:pass|pwd)|passwort|mot de passe)"
        r"|[Cc]ontraseña|(?:П|п)ароль|パスワード|비밀번호|密码|密碼|口令|密钥|秘钥|私钥"
    ),
    # These have everyday meanings too, so the value must also look like a credential.
    "maybe_secret": (
        r"(?i:token|authorization|credentials?|cookies?|(?:php|j)sess(?:ion)?id|x-amz-signature)|令牌"
        rf"|{START}(?i:auth|pass|pwd|pw)|[a-z](?:Pass|Pwd)|[?&](?:key|sig|signature)|[A-Z]_KEY"
    ),
    "pin": rf"{START}(?i:pin|cv[vc]2?|otp)|(?i:(?:pin|security|verification)[ _-]?code)|验证码",
    "phone": (
        r"(?i:phone|mobile|whatsapp|msisdn|(?:call|text|reach|contact) (?:me|us|him|her|them) (?:at|on))"
        rf"|{START}(?i:tel|cell|fax)|电话|電話|手机|手機"
    ),
    "card": rf"(?i:(?:credit|debit)[ _-]?card|card[ _-]?(?:number|num|no))|{START}(?i:cc_?num(?:ber)?)|卡号",
    "iban": r"(?i:iban)",
    "ssn": rf"{START}(?i:ssn)|(?i:social[ _-]?security)",
    "cn_id": r"身份证|身份證|(?i:id[_-]?card)",
}
_QUALIFIERS = "numbers?|num|no|value|hash|confirm|confirmation|old|new|plain|raw|prod|dev|test"
_SUFFIX = rf"(?:[ _-]?(?i:{_QUALIFIERS})|_\d|号码|号)?"

_NOT_A_CREDENTIAL = re.compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|resume|idempotency|request"
    r"|cancel|cancellation|[be]os|pad|unk|sep|cls|mask|stop|start|end|first|last|max|min|per|input|output)"
    r"[ _.-]?token|(?:primary|foreign|sort|partition|cache|idempotency|public|object|s3|routing|project)_key"
    r"|(?:\b|_)(?:has|is|use|needs?|requires?)_",
    re.IGNORECASE,
)
_NUMBER_FORMATS: dict[NameCategory, re.Pattern[str]] = {
    "pin": re.compile(r"\d{3,8}"),
    "phone": re.compile(r"(?!\d{4}-\d\d-\d\d|\d+\.\d+(?![\d.]))\+?\(?\d(?:[ ().-]{0,2}\d){6,14}"),
    "card": re.compile(r"\d(?:[ -]?\d){11,18}"),
    "iban": re.compile(r"[A-Za-z]{2}\d\d(?:[A-Za-z\d]{11,30}|(?: [A-Za-z]{4})?(?: \d{1,4}){3,7})"),
    "ssn": re.compile(r"\d{3}[ .-]?\d\d[ .-]?\d{4}"),
    "cn_id": re.compile(r"\d{6} ?\d{8} ?\d{3}[\dXx]|\d{15}"),
}

# Between them, these match the end of every name that `category_of` knows.
NUMBER_NAME = f"(?:{'|'.join(_NAMES[category] for category in _NUMBER_FORMATS)}){_SUFFIX}"
SECRET_NAME = f"(?:{_NAMES['secret']}|{_NAMES['maybe_secret']}){_SUFFIX}"

_PLACEHOLDER = re.compile(
    r"[\W_]*|x{3,}|\$\{?[A-Z_]+\}?|\$[{(].*|\{\{.*|\{[\w.]*\}|<[^<>]*>|%(?:\(\w+\))?s|%\w+%"
    r"|\[?(?:redacted|dropped|hidden|masked|filtered)\]?|none|null|nil|undefined|true|false|n/a"
    r"|your[ _-][a-z _-]+|str|string|\[withheld.*\]",
    re.IGNORECASE,
)
_REFERENCE_NAME = re.compile(
    r"(?:(?:\b|_)(?:order|ord|invoice|inv|tracking|ticket|transaction|txn|booking|reservation|shipment|serial"
    r"|sku|isbn|ean|upc|imei|timestamp|span)s?[ _-]?(?:ids?|number|num|no\.?)?"
    r"|订单号?|单号|流水号|编号)(?: is|[是为])?[\s\\\"'#:：=-]{0,8}\Z",
    re.IGNORECASE | re.ASCII,
)


def category_of(name: str) -> NameCategory | None:
    """The category of sensitive value that a key or variable of this name holds, if any."""
    return _category_of(name[-64:])


@functools.lru_cache(maxsize=4096)
def _category_of(name: str) -> NameCategory | None:
    matching = (each for each, names in _NAMES.items() if re.search(rf"(?a)(?:{names}){_SUFFIX}\Z", name))
    category = next(matching, None)
    return None if category == "maybe_secret" and _NOT_A_CREDENTIAL.search(name) else category


def pseudonym_kind(category: NameCategory) -> str:
    """The kind in the pseudonym. All credentials share one, so that each has one pseudonym under any name."""
    return "secret" if category in ("secret", "maybe_secret", "pin") else category


def fits_category(category: NameCategory, value: str) -> bool:
    """Whether the whole value has the format of its name's category."""
    if category in _NUMBER_FORMATS:
        return _NUMBER_FORMATS[category].fullmatch(value) is not None
    if is_placeholder(value):
        return False
    if category == "secret":
        return True
    is_one_item = ("=" in value or " " not in value) and value.isascii()
    is_path = re.match(r"(?:~|\.{0,2})/[\w.-]*(?:/[a-z_.-]|\Z)|https?://", value)
    is_status = re.fullmatch(r"[A-Za-z]{1,12}(?i:ed|ing)", value)
    shortest = 12 if re.fullmatch(r"[\d.]*", value) else 6 if re.search(r"\d", value) else 8
    return is_one_item and not (is_path or is_status) and len(value) >= shortest


def leading_number(category: NameCategory, text: str) -> str:
    """The number in this category's format at the start of `text`, or the empty string."""
    match = _NUMBER_FORMATS[category].match(text) if category in _NUMBER_FORMATS else None
    return match[0] if match and not re.match(r"[A-Za-z\d]", text[match.end() :]) else ""


def is_placeholder(value: str) -> bool:
    """Whether the value is a placeholder for a secret, as `${API_KEY}` and `********` are."""
    return len(value) < 200 and _PLACEHOLDER.fullmatch(value) is not None


def names_a_reference(text: str) -> bool:
    """Whether a key, or the text before a number, marks it as an order number or a similar reference."""
    return _REFERENCE_NAME.search(text[-40:]) is not None
