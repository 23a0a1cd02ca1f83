"""Patterns and parsers for numbers written in digits, English or Chinese."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_ENGLISH = {
    word: value
    for words, start, step in (
        ("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen", 0, 1),
        ("fifteen sixteen seventeen eighteen nineteen", 15, 1),
        ("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10),
    )
    for value, word in zip(range(start, 100, step), words.split(), strict=False)
}
_CHINESE = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"〇": 0, "两": 2}
_SCALES = {
    "十": 10,
    "百": 100,
    "千": 1000,
    "万": 10**4,
    "亿": 10**8,
    "万亿": 10**12,
    "dozen": 12,
    "hundred": 100,
    "k": 1000,
    "thousand": 1000,
    "m": 10**6,
    "million": 10**6,
    "b": 10**9,
    "bn": 10**9,
    "billion": 10**9,
    "t": 10**12,
    "trillion": 10**12,
}

DIGITS = (
    r"(?:\d{1,3}(?:,\d{2,3}){0,5},\d{3}(?:\.\d{1,12})?"
    r"|\d{1,3}(?:[. ']\d{3}){1,5},\d{1,2}|\d{1,3}(?:\.\d{3}){2,5}"
    r"|\d{1,18}(?:\.\d{1,18}|,\d\d(?![,.]?\d))?)(?!\d)"
)
SCALE = r"(?: ?(?:万亿|[万亿]|千(?![克米瓦])|(?i:thousand|[mb]illion|trillion)\b)|(?:[kKMBT]|bn)(?![A-Za-z]))"
CHINESE_NUMBER = "[一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]{0,15}"
NUMBER_WORDS = frozenset([*_ENGLISH, "dozen", "hundred", "thousand", "million"])
_WORD = "|".join(sorted(NUMBER_WORDS, reverse=True))
_INITIALS = "".join(sorted({word[0] for word in NUMBER_WORDS}))  # far quicker to rule out than the words
ENGLISH_NUMBER = rf"\b(?i:(?=[{_INITIALS}])(?:{_WORD})(?:(?:[ -]|(?<=hundred) and )(?:{_WORD})){{0,8}})\b"
_CODES = "USD|EUR|GBP|JPY|CNY|RMB|CAD|AUD|CHF|INR|HKD|SGD|KRW|MXN|BRL|SEK|NOK|DKK|PLN|NZD"
CURRENCY_BEFORE = rf"(?:[$€£¥₹₩]|\b(?:{_CODES})|人民币) ?"
CURRENCY_AFTER = (
    rf" ?(?:[€£$](?! ?\d)|(?:{_CODES}|(?i:dollars?|euros?|yuan|yen|bucks|cents))\b|[美欧日港]?元|块钱?|英镑)"
)
PERCENT = r" ?(?:%|percent\b)"
MONEY_WORDS = (
    "price|amount|total|cost|fee|balance|refund|charge|paid|payment|tax|shipping|discount|fare|salary|revenue"
    "|bill|income|rent\\b|wage|nightly|premium|budget|spent|deposit|credit|usd|eur\\b|价|金额|费|余额|合计|总计|总额|退款"
)
MONEY_KEY = re.compile(MONEY_WORDS, re.IGNORECASE)
COUNT_KEY = re.compile(r"qty|quantity|\bcount|_count|units|shares|nights|days|hours|数量|件数", re.IGNORECASE)
# Put before a long list of alternatives, this spares trying them all inside a word or in another script.
MAY_START = r"(?=[\t-~€£¥₹₩人一二两三四五六七八九十])(?!(?<=[a-z])[a-z]|(?<=.) )"
# The digits of times, ISO dates and identifiers are not numbers.
TIMESTAMP = r"\d{4}-\d\d-\d\d(?:T[\d:.]*)?|\d\d?:\d\d[\d:]*"
NUMBER_START = r"(?:(?<![\w.])(?<![A-Za-z]-)|(?<=\b[A-Z]{3})(?=\d+\.\d)|(?<=\bx))"
REST_OF_A_CODE = r"[A-Za-z]{1,3}\d|[A-Za-f]{4}"

_TYPOGRAPHIC = re.compile("[‐‑‒–−’\u200b]")
_ASCII_FORMS = {"’": "'", "\u200b": ""}
_DIGITS_AND_SCALE = re.compile(r"([\d.,' ]*\d) ?(\D*)")


class ParsedNumber(NamedTuple):
    value: float
    precision: float
    """The place value of its last digit: 0.01 for `19.90`, 100,000 for `1.2 million`."""


def normalized(text: str) -> str:
    """The text with full-width forms, typographic hyphens and the like replaced by ASCII."""
    if text.isascii():
        return text
    # A full-width comma never groups digits, so it must not become one that may.
    text = unicodedata.normalize("NFKC", text.replace("，", "、"))
    return _TYPOGRAPHIC.sub(lambda match: _ASCII_FORMS.get(match[0], "-"), text)


@functools.lru_cache(maxsize=1024)
def parse_number(text: str) -> Sequence[ParsedNumber]:
    """The possible values of a number that these patterns matched, likeliest first. `1.250` has two."""
    if text.isdecimal():
        return [ParsedNumber(float(text), 1)]
    if not (parts := _DIGITS_AND_SCALE.fullmatch(text)):
        return [ParsedNumber(_number_from_words(text.lower()), 1)]
    digits, scale = parts[1].replace(" ", "").replace("'", ""), _SCALES.get(parts[2].lower(), 1)
    mark = max(digits.rfind("."), digits.rfind(","))
    whole, fraction = (digits[:mark], digits[mark + 1 :]) if mark >= 0 else (digits, "")
    bare = whole.replace(",", "").replace(".", "")
    decimal = ParsedNumber(round(float(f"{bare}.{fraction}") * scale, 6), scale / 10 ** len(fraction))
    if len(fraction) != 3 or whole == "0":
        return [decimal]
    grouped = ParsedNumber(float(bare + fraction) * scale, scale)
    return [grouped] if digits[mark] == "," or "." in whole else [decimal, grouped]


def _number_from_words(text: str) -> float:
    chinese = not text.isascii()
    words = list(text) if chinese else [word for word in re.split("[ -]", text) if word != "and"]
    digits = _CHINESE if chinese else _ENGLISH
    total = section = digit = 0
    for word in words:
        if word in digits:
            digit = digit * (10 if chinese else 1) + digits[word]
        elif (scale := _SCALES[word]) >= (10**4 if chinese else 1000):
            total, section, digit = total + (section + digit or 1) * scale, 0, 0
        else:
            section, digit = section + (digit or 1) * scale, 0
    if chinese and digit and len(words) > 2 and words[-2] in _SCALES:
        digit *= _SCALES[words[-2]] // 10  # 三百五 is 350
    return float(total + section + digit)
