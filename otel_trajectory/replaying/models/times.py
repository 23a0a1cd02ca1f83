"""Dates and times in a prompt, and which of them only say when it was sent.

"Today is March 1" changes by itself. "Refund orders placed before March 1" changes only if someone edits it.
"""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

_MONTHS = "January|February|March|April|May|June|July|August|September|October|November|December"
_SHORT_MONTHS = [name[:3] for name in _MONTHS.split("|")]
_MONTH = rf"(?:{_MONTHS}|(?:Sept|{'|'.join(_SHORT_MONTHS)})\b\.?)"
_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_YEAR = r"(?:19|20)\d\d\b"
_ZONE = r"(?:Z|\ ?[+-]\d\d:?\d\d)?(?:\ (?:UTC|[A-Z]{1,3}T)\b)?"
_CLOCK = rf"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AaPp][Mm]\b)?{_ZONE}"
_EPOCH = r"1[6-9]\d{8}(?:\d{3})?(?:\.\d+)?\b"
_PART = rf"""(?: \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]{_YEAR} | \d\d/\d\d/\d\d\b
    | \d{{4}}年\d\d?月\d\d?日 | {_CLOCK} | {_WEEKDAY}
    | {_MONTH}\ +{_DAY} | {_DAY}\ (?:of\ )?{_MONTH} | {_MONTH}(?=\ {_YEAR}) )"""
TIME = (
    rf"(?=[\dA-Z])(?: {_EPOCH} | {_PART} (?: (?:T|,?\ (?:at\ )?) (?:{_PART}|{_YEAR}) | \ \({_WEEKDAY}\) )* )"
)
"""A verbose regular expression for a date, a time of day, or both."""

_LOOK_BACK = 60
_SAYS_NOW = re.compile(
    r"""(?: \b(?: today | now | current(?:ly)? | it\ is | it['’]s | as\ of | timestamp )
      | (?: ^ | [^\w\s]\ * | \n | \b(?:the|local|system)\ ) (?:date|time|datetime) )
    (?: [\W_] | (?<![a-z])
        (?:s|is|the|and|at|on|in(?:\ (?-i:[A-Z])\w+)?|day|date|time|datetime|local|utc)(?![a-z]) )* \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_SAYS_LIMIT = re.compile(
    r"\b(?:before|after|until|till|by|from|to|between|since|through|deadline|cut-?off|due|expir\w+|ends?)"
    r"(?:\W|_at|_date|\b(?:is|at|on|of|date|time)\b)*\Z",
    re.IGNORECASE,
)
_STAMP = re.compile(rf"{_EPOCH}|\d{{4}}.*:\d\d:|:\d\d:.*\ {_YEAR}|\dT\d")  # as a program writes it


def is_present(time: re.Match[str]) -> bool:
    """Whether a match of `TIME` in a text that is being sent now is the time of sending."""
    place = time.string, max(time.start() - _LOOK_BACK, 0), time.start()
    if _SAYS_NOW.search(*place) or _is_today(time[0]):
        return True
    return bool(_STAMP.search(time[0]) or _is_this_minute(time[0])) and not _SAYS_LIMIT.search(*place)


def _is_this_minute(text: str) -> bool:
    """Or the last one, in this machine's zone or UTC, on a clock of 12 or 24 hours."""
    if not (clock := re.match(r"(\d\d?):(\d\d)", text)):
        return False
    recent = (datetime.now(UTC) - timedelta(minutes=ago) for ago in (0, 1))
    zoned = (each for moment in recent for each in (moment, moment.astimezone()))
    return any((int(clock[1]) % 12, int(clock[2])) == (each.hour % 12, each.minute) for each in zoned)


def _is_today(text: str) -> bool:
    """In any time zone, and with its parts in any order."""
    numbers = [int(digits) for digits in re.findall(r"\d+", re.sub(_CLOCK, "", text))]
    numbers += (number for number, name in enumerate(_SHORT_MONTHS, 1) if name in text)
    days = (datetime.now(UTC) + timedelta(shift) for shift in (-1, 0, 1))
    return any(sorted(numbers) == sorted((day.year, day.month, day.day)) for day in days)
