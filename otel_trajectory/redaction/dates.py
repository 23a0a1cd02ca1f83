"""The ways that a date of birth is written."""

from __future__ import annotations

import contextlib
import functools
import re
from datetime import date, datetime

# Each layout, and the end of the kind in its pseudonym, from which a replay makes up a date like it.
_SHAPES = {
    "%Y-%m-%d": "",
    "%d/%m/%Y": "_dmy",
    "%m/%d/%Y": "_mdy",
    "%d.%m.%Y": "_dotted",
    "%Y%m%d": "_compact",
    **dict.fromkeys(
        ("%Y/%m/%d", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%Y年%m月%d日", "%Y년 %m월 %d일"),
        "_text",
    ),
}
_TIME = re.compile(r"[T ]\d\d:\d\d.*")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)(?: of)?")


def readings(text: str) -> set[date]:
    """The days that the text can mean: two for `03/04/1990`, and none if it is not a date."""
    return set(_parsed(text).values())


def shape_of(text: str) -> str:
    return "_time" if _TIME.search(text) else _SHAPES.get(next(iter(_parsed(text)), ""), "_text")


def spellings(text: str) -> set[str]:
    """The text and, if it means one day, the usual other ways to write that day."""
    if len(days := readings(text)) != 1:
        return {text}
    day = days.pop()
    padded = {day.strftime(layout) for layout in _SHAPES}
    plain = {re.sub(r"(?<!\d)0", "", each) for each in padded}
    ending = "th" if 10 < day.day < 14 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
    return {text, *padded, *plain, f"{day:%B} {day.day}{ending}, {day:%Y}", f"{day.day}{ending} {day:%B %Y}"}


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> dict[str, date]:
    text, days = _ORDINAL.sub("", _TIME.sub("", text)), {}
    for layout in _SHAPES if 8 <= len(text) <= 20 else ():
        # `strptime` caches only five layouts, so those that cannot fit are not tried.
        if all(sign in text for sign in re.sub("%.", "", layout)) and (layout != "%Y%m%d" or text.isdigit()):
            with contextlib.suppress(ValueError):
                days[layout] = datetime.strptime(text, layout).date()  # noqa: DTZ007
    return days
