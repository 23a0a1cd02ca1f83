"""Rules for personal data with a known format or a checksum: emails, phones, cards, IBANs and ids."""

from __future__ import annotations

import re
from collections.abc import Callable

from otel_trajectory.redaction import phones
from otel_trajectory.redaction.rules import base, looks
from otel_trajectory.redaction.rules.base import END, START, Rule, SensitiveValue, text_before
from otel_trajectory.redaction.rules.names import names_a_reference

# An address may have accented Latin, Greek or Cyrillic letters. Chinese text, which has no spaces, ends it.
_LETTER = r"[A-Za-z]|[\xc3-\xd3][\x80-\xbf]"
_HAN = r"[\xe4-\xe9][\x80-\xbf]{2}"
_MAILBOX = rf"(?:\b[OoDd]')?(?:{_LETTER}|\d)(?:{_LETTER}|[\d._+-])*|(?:{_HAN}){{1,4}}"
_EMAIL = rf"(?:{_MAILBOX})@(?:(?:{_LETTER}|[\d-])+\.)+(?:{_LETTER}){{2,}}"
_EXTENSIONS = (
    rb"png|jpe?g|gif|svg|webp|jsonl?|ya?ml|txt|t?gz|tar|csv|pdf|xlsx?|docx?|html?|xml|eml|vcf|log|bak|zip"
)
_NOT_A_MAILBOX = re.compile(
    rb"(?:git|no-?reply|ubuntu|ec2-user|root|deploy|ssh-remote\+.*)@.*|[^@]{48,}@.*"
    rb"|LL@li\.org|(?:foo|bar|baz|from|to)@example\.\w+"  # placeholders, of which the first is gettext's
    rb"|.*@(?:openssh\.com|libssh\.org|mail\.gmail\.com)"  # ciphers, and ids of messages
    rb"|.*\.(?:%b|js|css|service|patch|data|weight)|.*@v?\d+\.[\dx]+[.-].*"
    # A product of matrices.
    rb"|.*@(?:self|this|cls|np|torch)\..*|(?:\w\w?|\w+\.T)@\w+\.(?!com|org|net|edu|gov|example|test)[a-z]{3,}"
    % _EXTENSIONS
)
# An address in a file's name, as in `export_ana@example.com.csv`, but not `logo@2x.min.png`.
_IN_A_FILE_NAME = re.compile(
    rb"(?:(?P<piece>[^_@-]++)[_-])?[^@]++@(?!\d+x\.)(?P<domain>[A-Za-z\d.-]+?\.[A-Za-z]{2,}+)"
    rb"(?:(?:[_-]|\.\d)[\w-]*+)?\.(?:%b)\b" % _EXTENSIONS
)
_AS_A_HOST = re.compile(
    rb"(?:(?:ssh|scp|sftp|rsync|mosh|ssh-copy-id)"
    rb"""(?: +-\w+(?: +(?:"[^"]*"|[^\s-]\S*))?| +--\S+| +\S*[/.]\S*)*+ +|://)\Z"""
)
_BEFORE_A_REMOTE = re.compile(rb"\b(?:git|hg|svn|borg|restic|scp|rsync|sshfs) (?:\S+ +)*\Z")
_AFTER_A_HOST = re.compile(rb":[~/]| [\w~/.-]{1,60}\][$#]|: Permission denied|'s password:|\([-\d)]")
_IN_URL_PASSWORD = re.compile(rb"://[^\s/?#:\"']*:(?!\d+[/?#,;])[^\s\"'@]*\Z")
# Nobody has an address at these domains (RFC 2606). People try redaction out with them, so they stay only in
# code, where they are test data and a pseudonym would spoil the code.
_AT_A_RESERVED_DOMAIN = re.compile(rb"(?i)([^@]*)@(?:.*\.)?(?:example\.(?:com|net|org)|example|test|invalid)")
_PLACE_OF_AN_EXAMPLE = re.compile(rb"""(?:`(?P<inline>[^\s`]+)|['"`][^\s'"`]*|:(?P<url>//\S*:))\Z""")
_LINE_OF_A_PROGRAM = re.compile(
    rb"(?m)^[ \t+]{0,40}(?:from [\w.]+ import |import (?:[\w.]+|.{1,200} from ['\"]\S+);?$"
    rb"|(?:async )?(?:def|func|function|fn) \w+\(|class [A-Z]\w*(?:[(:]| \{| extends )|assert[ (_A-Z]"
    rb"|(?:it|test|describe|expect|print)\()"
)

_MAX_FILE_NAME_LENGTH = 256
_MAX_DISTANCE_TO_CODE = 1000

_CARD = (
    r"[2-6]\d{13,18}"
    r"|[2-6]\d{3}(?:[ .-]\d{4}){3}(?:[ -]\d{3})?"
    r"|3\d{3}[ -]\d{6}[ -]\d{4,5}"
    r"|62\d{4} \d{13}"
)
_ISSUED_CARD = re.compile(
    rb"4\d{15}"  # Visa, whose other lengths are far more often barcodes and ids
    rb"|(?:5[0-8]|2[2-7]|35)\d{14}"  # Mastercard, Maestro, Mir, JCB
    rb"|3[47]\d{13}|3[0689]\d{12}"  # American Express, Diners Club
    rb"|6\d{15}|62\d{15,17}"  # Discover, UnionPay, RuPay
)

_IBAN = r"[A-Z]{2}\d\d(?:[ -]?[A-Z0-9]{4}){2,7}(?:[ -]?[A-Z0-9]{1,3})?"
_IBAN_COUNTRIES = (
    b"AD AE AL AT AZ BA BE BG BH BI BR BY CH CR CY CZ DE DJ DK DO EE EG ES FI FK FO FR GB GE GI GL GR GT HN "
    b"HR HU IE IL IQ IS IT JO KW KZ LB LC LI LT LU LV LY MC MD ME MK MN MR MT MU NI NL NO OM PK PL PS PT QA "
    b"RO RS RU SA SC SD SE SI SK SM SO ST SV TL TN TR UA VA VG XK YE"
)

_CN_ID = r"[1-8]\d{5}(?:18|19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dXx]"
_CN_MOBILE = r"1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]\d{4})"
_NATIONAL_PHONE = (
    rf"(?:(?:00)?86[ -]?)?{_CN_MOBILE}"
    r"|(?:(?:00)?1[.-])?(?:\d{3}-\d{3}-\d{4}|[2-9]\d\d\.\d{3}\.\d{4})"  # North America
    r"|[2-9]\d\d \d{3}[ -]\d{4}"
    r"|0[1-9]\d{1,2}-\d{7,8}|0[1-9]\d?-\d{4}-\d{4}"  # China, Japan
    r"|07\d{9}|0[1-9]\d{1,2} \d{3,4} \d{4}|0[1-9]\d{3} \d{3} \d{3}"  # Britain
    r"|0[1-9]\d{1,3}[ /]\d{6,8}"  # Britain, Germany
    r"|0[1-9](?:[ .]\d\d){4}"  # France
)
# Layouts that other numbers have too, so a numbering plan must confirm them.
_POSSIBLE_PHONE = r"0[1-9]\d{0,3}(?:[ -]\d{3,4}[ -]\d{3,4}|[ -]\d{3} \d\d \d\d)|8 \d{3} \d{3}-\d\d-\d\d"
_POSSIBLE_BRACKETED_PHONE = r"(?:8 ?)?\(\d{2,3}\) ?\d{3,5}[ -]\d\d[ -]?\d\d"
_CONTACT = re.compile(
    r"[^\0-\u2fff]|(?i:\b(?:to|from|sms|call\w*|dial|text|contact|recipient|sender)\W{1,6}\Z)"
)
# National ids whose layout nothing else has.
_ID_NUMBER = (
    r"\d{3}\.\d{3}\.\d{3}-\d\d"  # Brazil
    r"|\d\d(?:0[1-9]|1[0-2])[0-3]\d-[1-4]\d{6}"  # South Korea
    r"|[A-Z]{6}\d\d[A-EHLMPR-T][0-7]\d[A-Z]\d{3}[A-Z]"  # Italy
    r"|[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d"  # Mexico
    r"|[A-Z]{3}P[A-Z]\d{4}[A-Z]"  # India
    r"|[A-Z]{2} \d\d \d\d \d\d [A-D]"  # Britain
)
_BRACKETED_PHONE = r"\(\d{3}\) ?\d{3}[ .-]?\d{4}|\(0\d{1,4}\) ?\d{3,4}[ -]?\d{2,4}"
# Codes whose numbers have one length come first, so that a figure after the number is not taken for its end.
_INTERNATIONAL_PHONE = (
    r"\+(?:1[ .-]?\(?\d{3}\)?[ .-]?\d{3}[ .-]?\d{4}"
    rf"|86[ -]?{_CN_MOBILE}"
    r"|[1-9]\d{0,2}[ .-]?(?:\(\d{1,4}\)[ .-]?)?\d(?:[ .-]?\d){6,11})"
)
# `+1.4155552671` is no figure, but how domain registries write a number.
_FIGURE_OR_DATE = re.compile(rb"\+(?!\d\d?\.\d{10}\Z)(?:\d{1,9}|\d+\.\d{1,6}|\d{1,3}\.\d+|\d{4}-\d\d-\d\d.*)")
ONCE_SENSITIVE = re.compile(
    rf"([A-Za-z\d][\w.+-]*@[A-Za-z\d.-]+\.[A-Za-z]{{2,}}|(?:{_INTERNATIONAL_PHONE}|{_BRACKETED_PHONE}"
    rf"|(?<![A-Za-z\d])(?:[2-6]\d{{12,18}}|{_NATIONAL_PHONE}))(?![A-Za-z\d]))"
)
"""What the rules of store format 1 may have replaced, and these may leave. Only for short texts."""
_BETWEEN_NUMBERS = re.compile(rb"\d  \d")


def _email(text: bytes, start: int, end: int) -> SensitiveValue | None:
    before = text_before(text, start, 200).replace(b"\\\n", b"").rpartition(b"\n")[2]
    file_name = _IN_A_FILE_NAME.match(text, start, start + _MAX_FILE_NAME_LENGTH)
    last = file_name.end("domain") if file_name else end
    if (
        _is_host(text, before, end)
        or _NOT_A_MAILBOX.fullmatch(text, start, last)
        or _IN_URL_PASSWORD.search(before)
        or _is_example(text, before, start, last)
    ):
        return base.skip_over(start, end)
    if file_name and file_name["piece"]:
        # Where the address begins is not known, so each piece gets a pseudonym by which it can be found.
        return SensitiveValue(*file_name.span("piece"), "mailbox")
    return SensitiveValue(start, last, "email")


def _is_example(text: bytes, before: bytes, start: int, end: int) -> bool:
    """Whether an address that can be nobody's stands in code, or is a placeholder for a URL's password."""
    place = _PLACE_OF_AN_EXAMPLE.search(before)
    if not (place and (address := _AT_A_RESERVED_DOMAIN.fullmatch(text, start, end))):
        return False
    if place["url"] and looks.is_placeholder(address[1].decode(errors="replace")):
        return True
    nearby = max(0, start - _MAX_DISTANCE_TO_CODE), end + _MAX_DISTANCE_TO_CODE
    return bool(place["inline"] or _LINE_OF_A_PROGRAM.search(text, *nearby))


def _is_host(text: bytes, before: bytes, end: int) -> bool:
    """Whether the `user@host` that ends at `end` is one that a command connects to."""
    return bool(
        (before.endswith((b" ", b"/")) and _AS_A_HOST.search(before[-120:]))
        or _AFTER_A_HOST.match(text, end)
        or (text.startswith(b":", end) and _BEFORE_A_REMOTE.search(before[-120:]))
    )


def _number(kind: str, is_valid: Callable[[bytes], object] = bool) -> base.Validator:
    """A validator for a number that passes `is_valid`, stands alone, and is not named as a reference."""

    def validate(text: bytes, start: int, end: int) -> SensitiveValue | None:
        start, end = _without_underscores(text, start, end)
        written = text[start:end]
        if not is_valid(written) or _is_part_of_longer_number(text, start, end, kind):
            return None
        # The other layouts are so distinctive that a name such as `order` does not outweigh them.
        could_be_an_order = written.isdigit() if kind == "card" else kind == "phone" and b" " not in written
        before = text_before(text, start, 60).decode(errors="ignore") if could_be_an_order else ""
        if could_be_an_order and (names_a_reference(before) or before.endswith(("/", "#"))):
            return None
        if kind == "phone" and written.isdigit() and len(written) < len(text) and written[:1] != b"0":
            # Sizes and ids pass for Chinese mobile numbers, so the text must be Chinese or speak of contact.
            after = text[end : end + 9].decode(errors="ignore")
            if not (_CONTACT.search(before) or not after.isascii()):
                return None
        return SensitiveValue(start, end, kind)

    return validate


def _without_underscores(text: bytes, start: int, end: int) -> tuple[int, int]:
    return start + text.startswith(b"_", start), end - text.endswith(b"_", start, end)


def _is_part_of_longer_number(text: bytes, start: int, end: int, kind: str) -> bool:
    """Whether the match is part of a decimal, of a longer dashed code, or of a row of numbers."""
    ahead, behind = text[end : end + 2], text_before(text, start, 2)
    if not (behind[:1].isdigit() or ahead[1:].isdigit()):
        return False
    separators = set(text[start:end].translate(None, b"0123456789"))
    joints = (b".", b"-") if separators == set(b"-") else (b".",)
    if separators == set(b" ") and kind != "card" and _BETWEEN_NUMBERS.fullmatch(behind + ahead):
        return True
    return (behind[:1].isdigit() and behind[1:] in joints) or (ahead[:1] in joints and ahead[1:].isdigit())


def _is_card(written: bytes) -> bool:
    digits = written.translate(None, b" .-")
    doubled = digits[-2::-2].translate(bytes.maketrans(b"0123456789", b"0246813579"))
    luhn = sum(digit - ord("0") for digit in digits[::-2] + doubled)
    return luhn % 10 == 0 and _ISSUED_CARD.fullmatch(digits) is not None


_whole_card = _number("card", _is_card)


def _card(text: bytes, start: int, end: int) -> SensitiveValue | None:
    start, end = _without_underscores(text, start, end)
    # Three more digits are the end of a 19-digit card, or the security code of a 16-digit one.
    has_tail = end - start == len("0000 0000 0000 0000 000")
    return _whole_card(text, start, end) or (_whole_card(text, start, end - 4) if has_tail else None)


def _iban(text: bytes, start: int, end: int) -> SensitiveValue | None:
    start, end = _without_underscores(text, start, end)
    if text[start : start + 2] not in _IBAN_COUNTRIES:
        return None
    # What looks like its last groups may be the next word, such as a currency.
    while len(compact := text[start:end].translate(None, b" -").decode()) >= 15:
        if int("".join(str(int(sign, 36)) for sign in compact[4:] + compact[:4])) % 97 == 1:
            return SensitiveValue(start, end, "iban")
        end = max(start, text.rfind(b" ", start, end))
    return None


def _is_cn_id(written: bytes) -> bool:
    """ISO 7064 MOD 11-2."""
    values = [10 if sign in "Xx" else int(sign) for sign in reversed(written.decode())]
    return sum(value << position for position, value in enumerate(values)) % 11 == 1


def _is_ssn(written: bytes) -> bool:
    area, group, serial = re.split(rb"[ -]", written)
    return area not in (b"000", b"666") and group != b"00" and serial != b"0000"


_national_phone = _number("phone")


def _phone(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if not text.startswith(b"+", start):
        return _national_phone(text, start, end)
    start, end = _without_underscores(text, start, end)
    if text_before(text, start, 1).isdigit() or _FIGURE_OR_DATE.fullmatch(text, start, end):
        return None
    # What looks like its last group may be the next figure.
    for last in (end, text.rfind(b" ", start, end)):
        if last > start and phones.is_possible(text[start:last].decode()):
            return SensitiveValue(start, last, "phone")
    return None


def _is_national_phone(written: bytes) -> bool:
    return phones.is_national(written.decode())


RULES = (
    Rule(_EMAIL, _email),
    Rule(rf"{START}{_CN_ID}{END}", _number("cn_id", _is_cn_id)),
    Rule(rf"{START}{_IBAN}{END}", _iban),
    Rule(rf"{START}(?:{_CARD}){END}", _card),
    Rule(rf"{START}(?:\d{{3}}-\d\d-\d{{4}}|\d{{3}} \d\d \d{{4}}){END}", _number("ssn", _is_ssn)),
    Rule(rf"(?:{_INTERNATIONAL_PHONE}|{START}(?:{_NATIONAL_PHONE})|{_BRACKETED_PHONE}){END}", _phone),
    Rule(
        rf"(?:{START}(?:{_POSSIBLE_PHONE})|{_POSSIBLE_BRACKETED_PHONE}){END}",
        _number("phone", _is_national_phone),
    ),
    Rule(rf"{START}(?:{_ID_NUMBER}){END}", _number("id_number")),
)
