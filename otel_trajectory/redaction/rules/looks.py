"""Tells from its look whether a value is what its name says, or only a placeholder, a reference or code."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import names
from otel_trajectory.redaction.rules.vocabulary import EVERYDAY, TYPES, Category

_DATE = (
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|\d{1,4}[/.-]\d\d?[/.-]\d{1,4}|(?:19|20)(?:\d{6}|\d\d, \d\d?, \d\d?)"
    r"|\d\d?(?:st|nd|rd|th|er|\.)?[ -](?:of |de )?[^\W\d]{3,10}\.?,?[ -](?:de )?\d{4}"
    r"|[^\W\d]{3,9}\.? \d\d?(?:st|nd|rd|th)?,? \d{4}|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]"
)
_NOT_A_DATE = r"(?!\d{4}-\d\d-\d\d(?!-?\d)|\d\d?[/.]\d\d?[/.]\d{4}(?!\d))"
FORMATS: dict[Category, re.Pattern[str]] = {
    "pin": re.compile(r"\d{3}[ -]\d{3}|\d{3,8}"),
    "phone": re.compile(
        rf"{_NOT_A_DATE}(?!\d+\.\d+(?![\d.])|\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?![\d.]))"
        r"(?:\((?=[+\d ]{1,8}\)))?\+?(?:(?<=\+)\()?\d"
        r"(?:(?! (?:19|20)\d\d[./-] ?\d\d?[./-])(?:[ ()/-]{0,2}|\.| [/-] )\d){6,14}"
    ),
    "card": re.compile(r"\d(?:[ -]?\d){11,18}"),
    "iban": re.compile(r"[A-Za-z]{2}\d\d(?:[A-Za-z\d]{11,30}|(?: [A-Za-z]{4})?(?: \d{1,4}){3,7})"),
    "ssn": re.compile(r"\d{3}[ .-]?\d\d[ .-]?\d{4}"),
    "cn_id": re.compile(r"\d{6} ?\d{8} ?\d{3}[\dXx]|\d{15}|[A-Z]{1,2}\d{6,9}(?:\([\dA]\))?"),
    "id_number": re.compile(
        rf"{_NOT_A_DATE}(?=(?:[A-Z ./-]{{0,9}}\d){{4}})(?=[A-Z\d ./№-]{{6}})"
        r"(?:[A-Z]{1,4}[ -])?[A-Z]{0,9}\d[A-Z\d]{0,20}"
        r"(?:(?:[ ./-]| № ?)[A-Z]{0,2}\d[A-Z\d]{0,12}){0,7}(?:[ -][A-Z]\b)?"
        r"|[a-z]{1,2}\d{6,9}[a-z]?"
    ),
    "bank_account": re.compile(rf"{_NOT_A_DATE}\d(?:[ -]?\d){{6,19}}"),
    "birth_date": re.compile(_DATE),
    "postcode": re.compile(r"(?=.*\d)[A-Z\d]{2,6}(?:[ -][A-Z\d]{2,4})?"),
}
"""The categories whose values have a format, by which they can be picked out of a sentence."""

_PLACEHOLDER = re.compile(
    r"[\W_]*|(?:[\w-]{0,10}[_-])?(?:x{3,}|\*{3,}\w{0,4}|\.{3}|…)|\$[a-z_]+|\$[a-z]+_\w+|[$#]\{.*|\$\(.*"
    r"|\$\d|\$env:\w+|\{\{.*|\{[\w.]*\}|<[^<>]*>|<%.*|%(?:\(\w+\))?s|%\w+%|@@?[a-z_]+@*|:[a-z_]+|__\w+__"
    r"|[\[(]?(?:redacted|dropped|hidden|masked|filtered|sensitive(?: value)?|not set|known after apply)[\])]?"
    r"|none|null|nil|undefined|true|false|n/a|unknown|todo|tbd|change[_-]?me|str|string|\[withheld.*\]"
    r"|(?:[a-z]+[_-])?(?:your|insert|replace|paste)[ _-][a-z _-]+|[a-z_-]+[_-]here",
    re.IGNORECASE,
)
_STAND_IN = re.compile(
    r"(?:[a-z]+[_-])?(?:tests?|fake|dummy|example|sample|wrong|invalid|bad|placeholder)[_-]?"
    r"(?:password|pass|secret|token|key|api|[_-])+",
    re.IGNORECASE,
)
_POINTER = re.compile(
    r"(?:https?|op|vault|file|s3|gs|ssm|secretsmanager)://\S*|(?:arn|vault|env|file|ssm|(?i:sha\d+)):\S+|ref\+\S+"
    r"|projects/\S+/secrets/\S+|@Microsoft\.KeyVault\(.*|[A-Z]:\\\S*"
    r"|(?:~|\.{0,2})/(?:[a-z_.-]{2,}|Users)(?:/[\w.-]+)*/?"
    r"|[\w./-]+\.(?:pem|key|json|ya?ml|txt|env|py|js|ts|p12|crt|md|html)(?::\d+)*|(?:[a-z][a-z\d_-]*/)+[a-z_-]{3,}"
    r"|(?:[\^~]|[<>=~]=|[<>]) ?v?\d+(?:\.[\dx*]+)+.*|v?\d+\.\d+\.[\dx*]+(?:-[\w.-]+)?"
    r"|(?:workspace|npm):.*|(?:\w+=)?[a-z][\w./-]*:(?:latest|v?\d+\.\d+\.\d[\w.-]*)|[a-z.]+[/:][A-Z]+(?:_[A-Z]+)+"
)
_VARIABLE = re.compile(r"[A-Z]+(?:_[A-Z]+\d?)+|(?:[A-Za-z_]+\.)+[A-Za-z_]{3,}")
_SLUG = re.compile(r"(?:[a-z]{2,}\d{0,2}|\d{1,4})(?:[_.-](?:[a-z]+\d{0,2}|\d{1,2}|0\d{3}))+")
_TECHNICAL = re.compile(
    r"(?i:(?:[a-z]+[_-])*(?:sha|pbkdf|argon|base|utf|aes|rsa|[hre]s|md|oauth|tls|ssl|ipv|http|wpa|fido|x|ed|rfc"
    r"|iso|python|u?int|auth|v)-?\d[\d.]{0,4}[a-z]{0,2}(?:[_-][a-z]+\d*)*|1password"
    r"|\d[\d.,]*-?[a-z]{1,10}(?:-[a-z]+)*)|[A-Z]+[_-][\d-]+|[\d.:/TZ+-]+|0x[\da-fA-F]{40}"
)
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_EXPRESSION = re.compile(
    r"[&*!$]{0,2}[A-Za-z_][A-Za-z_.](?:[A-Za-z_.?]|::|->|(?:64|256|32)(?=[a-z_(.]))*+"
    r"(?:[(\[<](?:\b[uif]?\d{1,3}\b|[A-Za-z_.=,*:()\[\]<>\"'/ -]|64|256)*+|!)"  # a call or a subscript
    r"|[&*$]?[A-Za-z_]+(?:(?:\??\.|::|->)[A-Za-z_]{2}\w*)+!?|\[\]\w+\(|[{\[(].{0,2}|[{\[(]+[a-z_]+[.(\[,:].*|[*&<][a-z_-]+|![A-Z]?[a-z]+"
)
_IDENTIFIER = re.compile(
    r"_*[A-Za-z][a-z]*(?:_[A-Za-z]++|[A-Z]++[a-z]++|[A-Z]{2,}\Z)++\d?|[A-Z]+(?:_[A-Z]+)+"
)
_ENV_PASSWORD = re.compile(r"[A-Za-z]{12,}|(?:[a-z]+-){3,}[a-z]+")
_LONG_WORD = re.compile(r"[a-z]{20,}|[A-Z]{20,}")
_NAME = re.compile(r"[^\W\d_](?:[^\s\d_@/\\:;=(){}<>\[\]|$\"\0]|[ \u3000](?! )){0,79}")
_NAME_WORD = re.compile(r"[^\s,]*[^\s,.]")
_ORGANISATION = re.compile(r"\b(?:Inc|Corp|Corporation|LLC|Ltd|GmbH|Co|Company|Group|Team|Support|Bot)\b")
_ADDRESS_LINE = re.compile(r"[^\s,\0](?:[^,\n\0]*[^\s,\0])?")


def pseudonym_kind(category: Category) -> str:
    """The kind in the pseudonym. All credentials share one, so that each has one pseudonym under any name."""
    if category in (*names.SECRETS, "pin", "cookie"):
        return "secret"
    return {"maybe_name": "person_name", "maybe_address": "street_address"}.get(category, category)


def parts_of(category: Category, value: str) -> Iterator[tuple[int, int]]:
    """The parts that get a pseudonym each, so that a surname or a street alone has the same one."""
    part = {"person_name": _NAME_WORD, "street_address": _ADDRESS_LINE}.get(pseudonym_kind(category))
    yield from (match.span() for match in part.finditer(value)) if part else [(0, len(value))]


def fits(category: Category, value: str, name: str = "") -> bool:
    """Whether the whole value, which is known to be data and not code, is of its name's category."""
    if category in FORMATS:
        return len(value) < 50 and FORMATS[category].fullmatch(value) is not None
    if is_placeholder(value):
        return False
    match category:
        case "secret":
            return not (_is_reference(value, name) or _is_message(value))
        case "maybe_secret":
            is_long_word = (_ENV_PASSWORD if name.isupper() else _LONG_WORD).fullmatch(value)
            return bool(is_long_word or is_like_a_password(value)) and not _is_reference(value, name)
        case "generated_secret":
            return is_generated(value) and not _UUID.fullmatch(value)
        case "cookie":
            return bool(re.match(r"[\w.-]+=\S", value)) or fits("maybe_secret", value, name)
        case "private_key":
            return re.fullmatch(r"\s*(?:[A-Za-z\d+/]{24,}=*|[A-Za-z\d+/]+=+)\s*", value) is not None
        case "person_name" | "maybe_name":
            return _is_name(value, full=category == "maybe_name")
    return _is_address(value, whole=category == "maybe_address")


def is_placeholder(value: str) -> bool:
    """Whether the value stands in for a secret, as `${API_KEY}`, `********` and the word `password` do."""
    if len(value) > 120:
        return False
    return bool(_PLACEHOLDER.fullmatch(value) or _STAND_IN.fullmatch(value)) or names.is_phrase(value)


def is_like_a_password(value: str) -> bool:
    """Whether it is one word that mixes letters with digits or symbols, and is no term such as `SHA256`."""
    if len(value) > 120:
        return is_generated(value)
    if len(value) < 6 or re.search(r"\s", value) or not re.search(r"[^\W\d_]", value):
        return len(value) >= 12 and value.isdigit()
    if _TECHNICAL.fullmatch(value.strip("()")):
        return False
    if _UUID.fullmatch(value) or is_generated(value):
        return True
    if any(each.fullmatch(value) for each in (_SLUG, _POINTER, _EXPRESSION)):
        return False
    has_digit_or_symbol = re.search(r"\d|\w[!#$%&*+?@^~\])}]+\w", value) is not None
    return has_digit_or_symbol and not re.fullmatch(r"\w+=[\w'\"]*", value)


def character_classes(value: str) -> int:
    """How many it has of small letters, capitals, digits and symbols."""
    return sum(bool(re.search(each, value)) for each in ("[a-z]", "[A-Z]", r"\d", r"[!#$%&*?@^~]"))


def is_slug(value: str) -> bool:
    """Whether it is a few words with dashes, as the names of things are, and some passwords."""
    return len(value) < 100 and _SLUG.fullmatch(value) is not None and not _TECHNICAL.fullmatch(value)


def is_generated(value: str) -> bool:
    """Whether it is long, and changes between small letters, capitals and digits as often as chance would."""
    sample = value[:200]
    if len(sample) < 16 or not re.fullmatch(r"[!-~]+", sample) or _POINTER.fullmatch(sample):
        return False
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", sample)
    return len(runs) >= 6 and sum(map(len, runs)) / len(runs) < 3.3 and any(map(str.isalpha, runs))


def is_code(value: str, *, in_code: bool) -> bool:
    """Whether a value without quotes is an expression or a variable. `in_code` tells of its place."""
    if len(value) > 200:
        return False
    if value.lower() in EVERYDAY or "()" in value or _EXPRESSION.fullmatch(value):
        return True
    if in_code and value[-1:].isdigit() and names.is_phrase(value[:-1]):  # the second of two fields
        return True
    if _IDENTIFIER.fullmatch(value := value.lstrip("*&")):
        words = names.words_of(value)
        is_readable = len(value) > 3 * len(words) and not value[-1].isdigit()
        return names.mentions_a_secret(value) or words[-1] in TYPES or (in_code and is_readable)
    return False


def _is_reference(value: str, name: str) -> bool:
    """Whether it says where the secret is: a path, an ARN, a variable, or a Kubernetes secret's own name."""
    if len(value) > 300:
        return False
    if _POINTER.fullmatch(value) or (_VARIABLE.fullmatch(value) and names.mentions_a_secret(value)):
        return True
    holds_names = re.fullmatch(r"(?i:(?:tls|pull|imagepull|kubernetes|k8s)?_?secrets?)", name)
    return bool(holds_names and _SLUG.fullmatch(value))


def _is_message(value: str) -> bool:
    """Whether it is a label or a validation message, such as `must have 8 characters`."""
    words = re.findall(r"[^\s.,:!]+", value[:200].lower())
    if re.fullmatch(r"[a-z]+(?:_[a-z]+)+", value[:200]):  # an error's code
        return value.partition("_")[0] in ("too", "invalid", "not", "missing")
    if len(words) == 1:
        return len(value) > 3 and words[0] in EVERYDAY
    if " " not in value or any(map(is_like_a_password, words)) or re.search(r"\d[a-z]{3}", value[:200]):
        return False
    is_label = any(map(names.is_phrase, words)) and not any(map(str.isdigit, words))
    return is_label or 3 * sum(word in EVERYDAY for word in words) >= len(words)


def _is_name(value: str, *, full: bool) -> bool:
    words = value.split()
    if not _NAME.fullmatch(value) or len(words) > 6 or value.lower() in ("text", "required", "optional"):
        return False
    if len(words) > 1 and ((words[-1].islower() and not words[0].islower()) or names.is_phrase(words[-1])):
        return False
    if not full:
        return len(words) < 3 or not value.islower()
    is_unspaced = not value.isascii() and value.upper() == value.lower()
    return is_unspaced or (len(words) > 1 and value[0].isupper() and not _ORGANISATION.search(value))


def _is_address(value: str, *, whole: bool) -> bool:
    if len(value) > 300 or not re.search(r"[^\W\d_]{2}", value) or re.search(r"[@={}]|://", value):
        return False
    has_number = re.search(r"\d", value) is not None
    if value.isascii() and " " not in value:
        return not whole and value.istitle()
    return has_number or not (whole or _is_message(value))
