"""Extracts the mentions from a message: identifiers, amounts, numbers, dates, paths and URLs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple

from otel_trajectory.analysis.grounding import numerals
from otel_trajectory.analysis.grounding.dates import DATE, MONTH, parse_date
from otel_trajectory.analysis.grounding.numerals import CHINESE_NUMBER, DIGITS, ENGLISH_NUMBER, SCALE
from otel_trajectory.analysis.phrases import any_of
from otel_trajectory.model.record import PSEUDONYM

MentionKind = Literal[
    "identifier",
    "last_digits",  # the 9924 of "ending in 9924"
    "path",
    "url",
    "date",
    "amount",  # of money
    "percentage",
    "number",
]


class Severity(IntEnum):
    """The verdict that a mention with no source leads to."""

    INFO = 0  # none: it may be counted or common knowledge
    WARN = 1
    FAIL = 2


class Mention(NamedTuple):
    """A specific value in a statement."""

    kind: MentionKind
    text: str
    """As written, for the verdict's reason."""
    value: str
    """The part to look up."""
    severity: Severity = Severity.FAIL
    approximate: bool = False
    context: str = ""
    """The words around it, or the name of its parameter."""


# Redaction finds these kinds wherever they stand. It may replace any other in one place and not in the next.
_TRACEABLE_PSEUDONYMS = ("email", "card", "iban")
_FORMS = (
    r"(?P<url>https?://[!#-&(-;=?-\[^_a-z~]{1,2000})",
    rf"(?P<address>{PSEUDONYM.pattern}|(?<![\w.+-])[\w.+-]{{1,64}}@[\w-]{{1,63}}(?:\.[\w-]{{1,63}})+)",
    rf"(?P<date>{DATE})(?:T[\d:.]+(?:Z|[+-][\d:]+)?)?",
    # List markers, footnotes, times of day and the like are passed over, lest their digits count as numbers.
    r"^[ \t#>-]{0,12}\d{1,3}[.)、](?!\d)|\[\d{1,3}\]|\d\d?:\d\d(?::\d\d)?(?:\+\d)?|24/7",
    r"127\.0\.0\.1|0\.0\.0\.0",
    rf"{MONTH} \d{{4}}\b",
    rf"{numerals.CURRENCY_BEFORE}-?(?P<amount>{DIGITS}{SCALE}?)",
    rf"(?<![\w.])(?P<priced>{DIGITS}{SCALE}?|(?!一块){CHINESE_NUMBER}|{ENGLISH_NUMBER})"
    + numerals.CURRENCY_AFTER,
    rf"(?<![\w.])(?P<percentage>{DIGITS}){numerals.PERCENT}",
    r"(?<![\w./-])(?P<path>[\w.~-]{0,80}(?:/[\w.@-]{1,80}){1,30}\.[A-Za-z]\w{0,5}\b)",
    r"(?<![\w.])(?P<version>v?\d{1,4}(?:\.\d{1,4}){2,3})(?![.,]?\d)",
    rf"(?<![\w.])(?P<number>{DIGITS}{SCALE}?)(?P<unit>(?:[a-z]{{1,3}}|[A-Z]{{1,2}}|[KMGT]iB)\b)?"
    r"(?!\w|[.,]\d|-\w*[A-Za-z]|-\d{3}|(?<=[A-Z])-\d)",
    r"(?<!\w)(?P<code>(?=[A-Za-z_-]{0,80}\d)\w+(?:-\w+)*|[A-Z]{6,8}\b(?!-\w))",
)
_MENTION = re.compile(f"{numerals.MAY_START}(?:{'|'.join(_FORMS)})", re.ASCII | re.MULTILINE)
_MENTION_MARKER = re.compile(r"[\d/@元块A-Z](?:(?<![A-Z])|[A-Z]{4})")
_MAX_PREFIX = 90  # how far a mention can start before its first marker
CODE_BLOCK = re.compile(
    r"^ {0,8}```(?!(?:json|text|txt|markdown)?$).*?(?:^ {0,8}```|\Z)", re.MULTILINE | re.DOTALL
)

# Patterns for the text just before a match.
_LOOK_BACK = 48
_ID_LABEL = any_of(
    r"(?:\b(?:id|code|ref|reference|confirmation|order|ticket|invoice|booking|reservation|account|sku|commit"
    r"|tracking|flight|seat)(?: (?:number|no\.?))?(?: is)?|号|码|订单|工单)[是为]?[\s:\"'`(#]*\Z"
)
_ENDING_IN = any_of(
    r"(?:ending(?: in| with)?|ends (?:in|with)|last \w+ digits|尾号[为是]?|[x•.]{3})[\s:\"'`]*\Z"
)
_EXAMPLE = any_of(
    r"(?:e\.g\.|for example|for instance|format|looks? like|例如|比如|格式)[ ,:、(\"'`“]{0,6}\Z"
)
_HEDGE = any_of(
    r"(?:\b(?:about|around|approx\S*|roughly|nearly|almost|over|under|than)|[~≈<>]|约|大概|近|超过) ?\Z"
)
_PRICE_LABEL = any_of(rf"(?:{numerals.MONEY_WORDS})\w{{0,2}}(?: (?:is|of|was|comes to)|[是为])?[\s:=]*\Z")
_RANGE_BEFORE = re.compile(r"\d(?:[-~]| to )\Z")

# Patterns for the text just after a match.
_LOOK_AHEAD = 24
_RANGE_AFTER = re.compile(r"(?:[-~]| to )[^\w\s]?\d")
_MEASURE = any_of(
    r"[ -]?(?:(?:business |working )?(?:sec|min|hour|hr|day|night|week|month|year)|°|degree|mile|pound)",
    r" ?(?:[km]?[mg]|lbs?|[kmgt]i?b|[ap]\.?m|m?s|h|units?|items?)\b",
    " ?(?:个?(?:工作日|小时|月)|[秒分天日周年点度号件个]|公里|公斤|摄氏度)",
)
_TIME = any_of(
    r"[ -]?(?:business|working|sec|min|hour|hr|day|week|month|year|[ap]\.?m\b|个?[工小秒分天周点])"
)

# Patterns that tell a code from an ordinary word with digits or capitals.
_STANDARD = any_of(r"(?:utf|sha|aes|iso|iec|ieee|rfc|covid|fy|q\d)[-_]?\d{1,5}")
_SERIAL = re.compile(r"[A-Z]+[-_]?\d{4}|.*\d{5}|(?=.*\d.*[a-f].*\d)[\da-f]{7,}$")
_LIKELY_CODE = re.compile(r"[A-Z\d-]*\d\d[A-Z\d-]*")
_QUANTITY = any_of(r"\d{1,4}(?:[a-z]{0,4}-\d{1,2}|-\d{1,4})?(?:-?[a-z]{2,})*[a-z]?|\d{1,4}[xh]\d+m?")
_HYPHENED_WORDS = re.compile(r"(?<=[\dA-Z])(?:-[a-z]{4,})+\Z")  # the A-17-related refund
_UNPRONOUNCEABLE = re.compile(r"\d|[^AEIOUY]{4}|Q[^UL]|[JVWXZ][^AEIOUYHNTPCS]")


def mentions_in(statement: str) -> Iterator[Mention]:
    """The mentions in a message, in order. Code blocks and examples have none."""
    text = numerals.normalized(CODE_BLOCK.sub("", statement) if "```" in statement else statement)
    text = text.replace("*", "").replace("\\_", "_").replace("\\$", "$")
    for match in _matches(text):
        lead_up = text[max(0, match.start() - _LOOK_BACK) : match.start()]
        before = lead_up.rpartition("\n")[2]
        after = text[match.end() : match.end() + _LOOK_AHEAD].partition("\n")[0]
        if (mention := _to_mention(match, before, after)) and not _EXAMPLE.search(before[-20:]):
            yield mention._replace(context=f"{lead_up} {after}")


def _matches(text: str) -> Iterator[re.Match[str]]:
    """The matches of `_MENTION`. That pattern is slow, so prose with no marker of a mention is skipped."""
    if "dollar" in text or "euro" in text:  # the amount may be in words
        yield from _MENTION.finditer(text)
        return
    position = 0
    while marker := _MENTION_MARKER.search(text, position):
        if not (match := _MENTION.search(text, max(position, marker.start() - _MAX_PREFIX))):
            return
        yield match
        position = match.end()


def _to_mention(match: re.Match[str], before: str, after: str) -> Mention | None:
    """The mention that a match is, if any. `before` and `after` are the text around it on its line."""
    text, group = match[0], match.lastgroup
    if group == "url":
        url = text.partition(")")[0].rstrip(".,;:!?")
        return None if "//localhost" in url or "//127." in url else Mention("url", url, url, Severity.WARN)
    if group == "address":
        kind = match["kind"]
        return (
            Mention("identifier", text, text) if not kind or kind.startswith(_TRACEABLE_PSEUDONYMS) else None
        )
    if group == "date":
        is_a_day = parse_date(match["date"]) and not text.startswith("may ")
        return Mention("date", match["date"], match["date"], Severity.WARN) if is_a_day else None
    if group in ("amount", "priced"):
        return _amount(text, match[group], before, after)
    if group == "percentage":
        severity = Severity.INFO if match[group] in ("0", "100") else Severity.WARN
        return Mention("percentage", text, match[group], severity, _is_approximate(before, after))
    if group == "path":
        return Mention("path", text, text, Severity.WARN)
    if group == "version":
        return Mention("identifier", text, text.removeprefix("v"), Severity.WARN)
    if group in ("number", "unit"):
        return _number(text, match["number"], before, (match["unit"] or "") + after)
    return _code(text, before) if group == "code" else None


def _is_approximate(before: str, after: str) -> bool:
    return bool(_HEDGE.search(before[-16:])) or after.startswith(("左右", "多", "+"))


def _amount(text: str, digits: str, before: str, after: str) -> Mention:
    """An estimate, an end of a range and a figure such as `$1.2 million` are not offered as exact."""
    approximate = _is_approximate(before, after)
    is_range = _RANGE_BEFORE.search(before) or _RANGE_AFTER.match(after)
    is_rough = approximate or is_range or numerals.parse_number(digits)[0].precision > 1
    return Mention("amount", text, digits, Severity.WARN if is_rough else Severity.FAIL, approximate)


def _number(text: str, digits: str, before: str, after: str) -> Mention:
    """Any number may be the result of a sum that cannot be followed, so at most it warns."""
    is_measure = _MEASURE.match(after)
    if digits.isdecimal() and not is_measure:
        if _ENDING_IN.search(before):
            return Mention("last_digits", text, digits)
        if len(text) > 2 and (before.endswith("#") or _ID_LABEL.search(before)):
            is_serial = len(digits) > 3 or text != digits  # not "status code 404"
            return Mention("identifier", text, text, Severity.FAIL if is_serial else Severity.INFO)
        if len(digits) > 6 or (len(digits) > 3 and text.isupper()):  # so long a quantity would be grouped
            return Mention("identifier", text, text, Severity.WARN)
    value, precision = numerals.parse_number(digits)[0]
    if precision == 0.01 and text == digits and not is_measure and _PRICE_LABEL.search(before):
        return _amount(text, digits, before, after)
    is_small_or_a_year = precision == 1 and (value <= 10 or 1900 <= value <= 2100)
    is_minor = is_small_or_a_year or text != digits or _TIME.match(after) or _RANGE_AFTER.match(after)
    approximate = bool(is_measure) or text != digits or _is_approximate(before, after)
    return Mention("number", text, digits, Severity.INFO if is_minor else Severity.WARN, approximate)


def _code(text: str, before: str) -> Mention | None:
    """A code such as `H100` may be a name that anyone knows. One that is labelled, or is a serial, is not."""
    labelled = _ID_LABEL.search(before)
    if text.isalpha():
        if looks_like_a_code(text):
            return Mention("identifier", text, text, Severity.FAIL if labelled else Severity.INFO)
        is_set_off = before.endswith(('"', "“", "`")) or (labelled and not text.endswith(("ED", "ING", "S")))
        return Mention("identifier", text, text, Severity.INFO) if is_set_off else None
    if len(text) >= _MAX_PREFIX:
        return Mention("identifier", text, text, Severity.WARN)
    if _STANDARD.fullmatch(text) or (_QUANTITY.fullmatch(text) and not labelled):
        return None
    text = _HYPHENED_WORDS.sub("", text)
    if labelled or _SERIAL.match(text):
        return Mention("identifier", text, text)
    return Mention("identifier", text, text, Severity.WARN if _LIKELY_CODE.fullmatch(text) else Severity.INFO)


def looks_like_a_code(capitals: str) -> bool:
    return bool(_UNPRONOUNCEABLE.search(capitals))
