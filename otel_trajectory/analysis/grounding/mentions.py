"""Extracts the mentions from a message: identifiers, amounts, dates, quotations, paths and URLs."""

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
    "capitals",  # a word in capitals, which may be a code such as a booking reference
    "path",
    "url",
    "date",
    "quotation",
    "amount",  # of money
    "percentage",
    "number",
]


class Severity(IntEnum):
    """The verdict that a mention with no source leads to."""

    INFO = 0  # none: it may be counted or common knowledge, unless the run looked nothing up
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
    dimension: str | None = None
    """The dimension of its unit, such as `distance`."""
    context: str = ""
    """The words around it, or the name of its parameter."""

    @property
    def needs_source(self) -> bool:
        """Whether it is worth looking up outside the answer. Capitals and measures may turn out to be."""
        return self.severity > Severity.INFO or self.kind == "capitals" or self.dimension is not None

    def capped_at(self, severity: Severity) -> Mention:
        return self._replace(severity=min(self.severity, severity))


URL = r"https?://[^\s<>\"'`|\\\]\u2018-\u201f\u3000-\u303f\u4e00-\u9fff]{1,2000}"
_FORMS = (
    rf"(?P<url>{URL})",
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
    r"(?<!\w)(?P<code>(?=[A-Za-z_-]{0,80}\d)\w+(?:-\w+)*|[A-Z]{5,12}\b(?!-\w))",
)
_MENTION = re.compile(f"{numerals.NOT_MID_WORD}(?:{'|'.join(_FORMS)})", re.ASCII | re.MULTILINE)
_MENTION_MARKER = re.compile(r"[\d/@元块A-Z](?:(?<![A-Z])|[A-Z]{4})")
_MAX_PREFIX = 90  # how far a mention can start before its first marker
_FENCED_CODE = re.compile(
    r"^ {0,8}```(?!(?:json|text|txt|markdown)?$).*?(?:^ {0,8}```|\Z)", re.MULTILINE | re.DOTALL
)
_QUOTATION = re.compile(r'"([^"\n]{1,600})"|“([^“”\n]{1,600})”|「([^「」\n]{1,600})」')

# Patterns for the text just before a match.
_LOOK_BACK = 48
_ID_LABEL = any_of(
    r"(?:\b(?:id|code|ref|reference|confirmation|order|ticket|invoice|booking|reservation|account|sku|commit"
    r"|tracking|flight|seat|gate|room|case|pr|issue)(?: (?:number|no\.?))?(?: is)?"
    r"|号|码|订单|工单)[是为]?[\s:\"'`(#]*\Z"
)
_ENDING_IN = any_of(
    r"(?:ending(?: in| with)?|ends (?:in|with)|last \w+ digits|尾号[为是]?|[x•.]{3})[\s:\"'`]*\Z"
)
_EXAMPLE = any_of(
    r"(?:e\.g\.|for example|for instance|format|looks? like|例如|比如|格式)[ ,:、(\"'`“]{0,6}\Z"
)
_HEDGE = any_of(r"(?:about|around|approx\S*|roughly|nearly|almost|over|under|than|~|约|大概|近|超过) ?\Z")
_ADVICE = any_of(r"\b(?:could|might|should|suggest|recommend|consider|try|typical|usual)", "建议|通常|一般")
_PRICE_LABEL = any_of(rf"(?:{numerals.MONEY_WORDS})\w{{0,2}}(?: (?:is|of|was|comes to)|[是为])?[\s:=]*\Z")
_POSITION = any_of(
    r"(?:\b(?:step|page|line|row|option|item|attempt|try|part|round|turn)s? #?|第 ?|\w\.[a-z]{1,4}:)\Z"
)
_ATTRIBUTED = any_of(
    r"\b(?:sa(?:ys?|id)|stat(?:es?|ed)|reads?|wr(?:ote|ites)|quot|according|shows?|not(?:es?|ed)|report)",
    r"\b(?:repl(?:ied|ies)|return(?:s|ed)|told)|写|说|称|规定|表示|指出|显示|原文",
)
_REQUESTED = any_of(r"\b(?:you can|you could|please|just|simply)\b", "请|可以")

# Patterns for the text just after a number.
_LOOK_AHEAD = 24
_MEASURE = any_of(
    r"[ -]?(?:(?:business |working )?(?:sec|min|hour|hr|day|night|week|month|year)|°|degree|mile|pound)",
    r" ?(?:[km]?[mg]|lbs?|[kmgt]i?b|[ap]\.?m|m?s|h)\b|-\d| to \d",
    " ?(?:个?(?:工作日|小时|月)|[秒分天日周年点度号]|公里|公斤|摄氏度)",
)
_HTTP_STATUS = re.compile("20[0-4]|30[1-8]|4[012][0-9]|50[0-4]")
_HTTP = any_of(r"http|status|response|\bOK\b|endpoint|状态码")
_COUNT_UNIT = any_of(" ?(?:units?|items?|pieces|more|[件个])")
_COUNTED_NOUN = any_of(
    r" ?[\u4e00-\u9fff]| (?!(?:and|for|error|status|not|was|but|with|from|when)\b)[a-z]{3}"
)

# Patterns that tell a code from an ordinary word with digits or capitals.
_TECHNICAL_TERM = any_of(
    r"(?:utf|sha|md|crc|aes|rsa|[hre]s|iso|iec|ieee|rfc|pep|http|tls|ipv|usb|covid|gpt|base|u?int|float|x86"
    r"|arm|amd|win|python|ecma|latin|cp|utc|gmt|top|fy|q|mid|pre|post|step|option)"
    r"[-_]?\d{1,5}(?:[-_]\d{1,4})?[a-z]?",
    "i18n|l10n|a11y",
)
_NUMBER_AND_WORDS = re.compile(
    r"\d{1,4}(?:-\d{1,4})?(?:(?:-[a-z]+)+|[a-z]{4,}|[A-Zm][a-zA-Z]?[a-z]{1,2})|\d+x\d+|\d+h\d+m?|20\d\d-[01]\d"
)
_RANGE = any_of(r"([1-9]\d{0,3})(?:[ap]m|[kmg]b|ms|[kx])?-([1-9]\d{0,3})(?:[ap]m|[kmg]b|ms|[kx])?")
_HYPHENED_WORDS = re.compile(r"(?<=[\dA-Z])(?:-[a-z]{4,})+\Z")  # the A-17-related refund
_SERIAL = re.compile(r"\d.*\d.*\d|^[A-Z]+[-_]\d|_\d\d|^(?=.*[A-Z])[A-Z\d-]{5,}$|^[\da-f]{7,}$")
_WORD_IN_CAPITALS = re.compile("[A-Z]{9,}|[A-Z]+(?:ED|ING|ILS|ARY|TUS|BER|TAL|ETE|IVE|ESS)")
_UNPRONOUNCEABLE = re.compile(r"\d|[^AEIOUY]{4}|Q[^UL]|[JVWXZ][^AEIOUYHNTPCS]")


def mentions_in(statement: str) -> Iterator[Mention]:
    """The mentions in a message, in order, and then its quotations. Code blocks and examples have none."""
    text = numerals.normalized(_FENCED_CODE.sub("", statement) if "```" in statement else statement)
    text = text.replace("*", "").replace("\\_", "_").replace("\\$", "$")
    for match in _matches(text):
        lead_up = text[max(0, match.start() - _LOOK_BACK) : match.start()]
        before = lead_up.rpartition("\n")[2]
        if (mention := _to_mention(match, before)) and not _EXAMPLE.search(before[-20:]):
            after = text[match.end() : match.end() + _LOOK_AHEAD].partition("\n")[0]
            yield mention._replace(context=f"{lead_up} {after}")
    for match in _QUOTATION.finditer(text):
        if quotation := _quotation(match):
            yield quotation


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


def _to_mention(match: re.Match[str], before: str) -> Mention | None:
    """The mention that a match is, if any. `before` is the text before it on its line."""
    text, group = match[0], match.lastgroup
    if group == "url":
        url = text.rstrip(".,;:!?)")
        return Mention("url", url, url, Severity.INFO if "//localhost" in url else Severity.FAIL)
    if group == "address":
        return Mention("identifier", text, text)
    if group == "date":
        is_a_day = parse_date(match["date"]) and not text.startswith("may ")
        return Mention("date", match["date"], match["date"]) if is_a_day else None
    if group in ("amount", "priced"):
        return Mention("amount", text, match[group], Severity.FAIL, _is_approximate(match, before))
    if group == "percentage":
        severity = Severity.INFO if match[group] in ("0", "100") else _unless_advice(before)
        return Mention("percentage", text, match[group], severity, _is_approximate(match, before))
    if group == "path":
        return Mention("path", text, text, _unless_advice(before))
    if group == "version":
        return Mention("identifier", text, text.removeprefix("v"), _unless_advice(before))
    if group in ("number", "unit"):
        return _number(match, before)
    return _code(text, before) if group == "code" else None


def _is_approximate(match: re.Match[str], before: str) -> bool:
    return bool(_HEDGE.search(before[-16:])) or match.string.startswith(("左右", "多", "+"), match.end())


def _unless_advice(before: str) -> Severity:
    """A value that the agent only suggests deserves no more than a warning."""
    return Severity.WARN if _ADVICE.search(before) else Severity.FAIL


def _number(match: re.Match[str], before: str) -> Mention:
    text, digits, unit = match[0], match["number"], match["unit"] or ""
    after = match.string[match.end("number") : match.end() + _LOOK_AHEAD]
    if digits.isdecimal() and _ENDING_IN.search(before):
        return Mention("last_digits", text, digits)
    if digits.isdecimal() and len(text) > 2 and _is_identifier(digits, unit, before, after):
        return Mention("identifier", text, text)
    value, precision = numerals.parse_number(digits)[0]
    is_small = value <= 10 and precision == 1
    approximate = _is_approximate(match, before)
    if _HTTP_STATUS.fullmatch(text) and _HTTP.search(before + after):
        return Mention("number", text, digits, Severity.INFO)
    if unit or _MEASURE.match(after) or _POSITION.search(before):
        is_casual = approximate or _ADVICE.search(before) or is_small
        dimension = None if is_casual else numerals.dimension_of(after)
        return Mention("number", text, digits, Severity.INFO, approximate=True, dimension=dimension)
    counted = _COUNTED_NOUN.match(after)
    if _PRICE_LABEL.search(before) and not (precision == 1 and counted):
        return Mention("amount", text, digits, Severity.FAIL, approximate)
    is_year = digits.isdecimal() and 1900 <= value <= 2100 and not counted
    if is_year or is_small:
        return Mention("number", text, digits, Severity.INFO, dimension="year" if is_year else None)
    is_large = value >= 10_000 or "," in digits or len(digits) > 8
    is_whole_statement = match.string.strip(". ") == text
    severity = _unless_advice(before) if counted or is_large or is_whole_statement else Severity.WARN
    return Mention("number", text, digits, severity, approximate)


def _is_identifier(digits: str, unit: str, before: str, after: str) -> bool:
    """True for `order 4471`, `seat 14C` and `4471KX`, and false for `order 250 units` and `128GB`."""
    if _MEASURE.match(after) or _COUNT_UNIT.match(after):
        return False
    return before.endswith("#") or bool(_ID_LABEL.search(before)) or (len(digits) > 3 and unit.isupper())


def _code(text: str, before: str) -> Mention | None:
    if _TECHNICAL_TERM.fullmatch(text):
        return None
    labelled = _ID_LABEL.search(before)
    if text.isalpha():
        is_word = _WORD_IN_CAPITALS.fullmatch(text)
        if labelled and not is_word:
            return Mention("identifier", text, text)
        is_quoted = before.endswith(('"', "“", "`"))
        may_be_a_code = (is_quoted and not is_word) or looks_like_a_code(text)
        return Mention("capitals", text, text, Severity.INFO) if may_be_a_code else None
    if _NUMBER_AND_WORDS.fullmatch(text) or (not labelled and _is_range(text)):
        return None
    text = _HYPHENED_WORDS.sub("", text) if len(text) < _MAX_PREFIX else text
    return Mention("identifier", text, text) if labelled or _SERIAL.search(text[:_MAX_PREFIX]) else None


def _is_range(text: str) -> bool:
    span = _RANGE.fullmatch(text)
    return span is not None and (int(span[1]) < int(span[2]) or not text.replace("-", "").isdecimal())


def looks_like_a_code(capitals: str) -> bool:
    return len(capitals) > 5 and not capitals.isdecimal() and bool(_UNPRONOUNCEABLE.search(capitals))


def _quotation(match: re.Match[str]) -> Mention | None:
    """A quotation of several words. One that is attributed to nobody may be a draft, so it only warns."""
    passage = match[match.lastindex or 0]
    if len(passage.split()) < 4 and sum(character >= "\u4e00" for character in passage) < 6:
        return None
    before = match.string[max(0, match.start() - _LOOK_BACK) : match.start()]
    if _EXAMPLE.search(before) or _REQUESTED.search(before[-24:]) or before.rstrip().endswith('":'):
        return None
    after = match.string[match.end() : match.end() + _LOOK_AHEAD]
    attributed = _ATTRIBUTED.search(before) or _ATTRIBUTED.search(after)
    return Mention("quotation", f'"{passage}"', passage, Severity.FAIL if attributed else Severity.WARN)
