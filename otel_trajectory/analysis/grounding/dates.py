"""Parses dates as people write them, and derives a date from a known one and a period."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from otel_trajectory.analysis.grounding.numerals import CHINESE_NUMBER, ENGLISH_NUMBER, parse_number
from otel_trajectory.analysis.phrases import any_of

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = (
    r"\b(?=[ADFJMNOSadfjmnos])"  # which is far quicker to rule out than the names
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?!\d)"
_NTH = rf"{_DAY}(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d(?!\d)"
_COUNT = r"(?:\d{1,2}|[一二三四五六七八九十]{1,3})"
DATE = "|".join(
    (
        rf"(?<![\d.]){_YEAR}[-/.]\d\d?[-/.]{_DAY}",
        rf"(?<![\d.]){_DAY}[-/.]{_DAY}[-/.]{_YEAR}",
        rf"{MONTH} {_NTH}(?![:%\w])(?:,? {_YEAR})?",
        rf"(?<![\w.:$]){_NTH}(?: of |[ -])(?!may\b){MONTH}(?:,?[ -]{_YEAR})?",
        rf"(?:{_YEAR} ?年 ?)?{_COUNT} ?月 ?(?:{_COUNT} ?[日号]|{_DAY})",
    )
)
# A source may be terser than an answer: `5/17`, `20270517`, seconds since 1970, or `the 20th`.
_TERSE_DATE = rf"(?<![\w./])(?:{_DAY}/{_DAY}(?:/\d\d)?|(?:19|20)\d\d[01]\d[0-3]\d|1\d{{9}}(?:\d{{3}})?)(?!\d)"
_LONE_DAY = rf"\b{_DAY}(?:st|nd|rd|th)\b|{_COUNT}[日号]"
_SOURCE_DATE = re.compile(
    rf"(?=[\d一二三四五六七八九十]|\b[ADFJMNOSadfjmnos])(?:{DATE}|{_TERSE_DATE}|(?P<lone>{_LONE_DAY}))",
    re.ASCII,
)
# The 19 in `May 17-19`.
_SECOND_DAY = re.compile(rf" ?(?:[-,&~]|to|and|or|through|until|至|到) ?({_DAY})(?![-/:])")
_FIELD = re.compile(r"\d+|[一二三四五六七八九十]+|[A-Za-z]{3,}", re.ASCII)
_PERIOD = any_of(
    r"(?<![\d.])(?:(?P<least>\d{1,3}) ?(?:-|to|到|至) ?)?"
    rf"(?P<count>\d{{1,3}}|{ENGLISH_NUMBER}|{CHINESE_NUMBER}|\ba)"
    r"[ -]?个?(?P<working>business |working |工作)?"
    r"(?P<unit>day|night|week|month|year|hour|天|(?<!\d)日|晚|周|星期|(?<=个)月|年|小时)",
    r"(?P<key>day|night|week|month)s\w{0,20}\"?: ?\"?(?P<value>\d{1,3})\b",
)
_PAYMENT_TERM = any_of(r"\bnet[ _-]?(\d\d)\b")
_UNIT_DAYS = {
    **dict.fromkeys(("day", "night", "天", "日", "晚"), (1, 1)),
    **dict.fromkeys(("week", "周", "星期"), (7, 7)),
    **dict.fromkeys(("month", "月"), (30, 31)),
    **dict.fromkeys(("year", "年"), (365, 366)),
}
_RELATIVE = {
    any_of(
        "tomorrow|yesterday|overnight|(?:next|following|previous) day|day (?:after|before)",
        r"[明昨次][天日]|:\d\d\+1",
        r"T(?:0[0-7]|1[6-9]|2\d):[\d:.]+Z",  # at that hour it is another day in many time zones
    ): 1,
    any_of("day after tomorrow|day before yesterday", "[后前]天"): 2,
    any_of("(?:next|last) week", "[上下]周"): 7,
}
_WEEKDAYS = [
    re.compile(rf"(?i){english}day|(?:周|星期)[{chinese}]")
    for english, chinese in zip(
        ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun"), (*"一二三四五六", "日天"), strict=True
    )
]


class PartialDate(NamedTuple):
    """A date whose year, or year and month, are 0 if they were not written."""

    year: int
    month: int
    day: int

    def in_year_of(self, other: date) -> date | None:
        """The full date, with `other`'s year if it has none. `None` if there is no such day."""
        with suppress(ValueError):
            return date(self.year or other.year, self.month, self.day)
        return None


@functools.lru_cache(maxsize=1024)
def parse_date(text: str) -> Sequence[PartialDate]:
    """The possible values of a match of `DATE`. `03/04/2027` has two."""
    fields = _FIELD.findall(text)
    words = (field for field in fields if field[0].isalpha() and field.isascii())
    month = next((_MONTHS.index(word[:3].lower()) + 1 for word in words), 0)
    numbers = [int(parse_number(each)[0].value) for each in fields if each.isdigit() or not each.isascii()]
    if month:
        return [PartialDate(numbers[1] if len(numbers) > 1 else 0, month, numbers[0])]
    if numbers[0] > 31 and len(numbers) > 2:
        days = [PartialDate(*numbers)]
    else:
        year = (numbers[2] if numbers[2] > 99 else 2000 + numbers[2]) if len(numbers) > 2 else 0
        days = [PartialDate(year, numbers[0], numbers[1])]
        if text.isascii():  # Chinese always puts the month first
            days.append(PartialDate(year, numbers[1], numbers[0]))
    return [day for day in days if 1 <= day.month <= 12]


def dates_in(source: str) -> Iterator[PartialDate]:
    """Every date that a source may be naming."""
    for match in _SOURCE_DATE.finditer(source):
        text = match[0]
        if match["lone"]:
            yield PartialDate(0, 0, int(parse_number(_FIELD.findall(text)[0])[0].value))
        elif text.isdigit() and len(text) == 8:
            yield PartialDate(int(text[:4]), int(text[4:6]), int(text[6:]))
        elif text.isdigit():
            yield PartialDate(*datetime.fromtimestamp(int(text[:10]), UTC).timetuple()[:3])
        else:
            for day in parse_date(text):
                yield day
                if second := _SECOND_DAY.match(source, match.end()):
                    yield day._replace(day=int(second[1]))


def is_derivable(day: PartialDate, known: Iterable[date], context: str) -> bool:
    """Whether the day is a known one moved by a period that `context` names, or a weekday that it names."""
    offsets = set(_offsets(context))
    weekdays = {number for number, name in enumerate(_WEEKDAYS) if name.search(context)}
    for known_day in known:
        if (stated := day.in_year_of(known_day)) is not None:
            distance = abs((stated - known_day).days)
            if not day.year:
                distance = min(distance, 365 - distance)
            if distance in offsets or (distance < 14 and stated.weekday() in weekdays):
                return True
    return False


def _offsets(context: str) -> Iterator[int]:
    """The numbers of days that the periods in a text, such as "2 weeks" or "tomorrow", may mean."""
    yield 0
    yield from map(int, _PAYMENT_TERM.findall(context))
    yield from (days for pattern, days in _RELATIVE.items() if pattern.search(context))
    for period in _PERIOD.finditer(context):
        text, unit = (period["count"] or period["value"]).lower(), (period["unit"] or period["key"]).lower()
        most = 1 if text == "a" else int(parse_number(text)[0].value)
        least = int(period["least"] or most)
        if most >= 1000:
            continue
        if unit not in _UNIT_DAYS:
            yield most // 24
        elif period["working"]:
            yield from range(least, most + (most // 5 + 1) * 2 + 1)
        else:
            shortest, longest = _UNIT_DAYS[unit]
            yield from range(least * shortest, most * longest + 1)
