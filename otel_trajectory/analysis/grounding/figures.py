"""The numbers in one source, sorted by the part that each can play in a sum."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import date
from itertools import islice, pairwise
from operator import mul
from typing import Any, NamedTuple

from otel_trajectory.analysis.grounding.dates import days_in
from otel_trajectory.analysis.grounding.numerals import (
    CHINESE_NUMBER,
    CURRENCY_AFTER,
    CURRENCY_BEFORE,
    DIGITS,
    ENGLISH_NUMBER,
    MONEY_WORDS,
    NOT_MID_WORD,
    NUMBER_START,
    NUMBER_WORDS,
    PERCENT,
    REST_OF_A_CODE,
    SCALE,
    TIMESTAMP,
    plain,
    readings,
)
from otel_trajectory.model.json_values import parsed

_FIGURE = re.compile(
    rf"{NOT_MID_WORD}(?:{TIMESTAMP}|^ *\d+[.)] |(?P<before>{CURRENCY_BEFORE})?{NUMBER_START}"
    rf"(?P<figure>{DIGITS}{SCALE}?(?!{REST_OF_A_CODE})|{CHINESE_NUMBER}|{ENGLISH_NUMBER})"
    rf"(?:(?P<percent>{PERCENT})|(?P<tenths> ?折)|(?P<after>{CURRENCY_AFTER}))?)",
    re.ASCII | re.MULTILINE,
)
_NUMERAL = re.compile(r"[\d一二两三四五六七八九十]")
_NUMERIC_TEXT = re.compile(r"[$€£¥]?\d{1,9}\.\d{1,4}|[$€£¥]\d{1,9}")
_MONEY_KEY = re.compile(MONEY_WORDS, re.IGNORECASE)
_RATE_KEY = re.compile("rate|percent|pct|ratio|discount|tax|vat|^ap[ry]$|率|折扣", re.IGNORECASE)
COUNT_KEY = re.compile(r"qty|quantity|\bcount|_count|units|shares|nights|days|hours|数量|件数", re.IGNORECASE)
_QUANTITY = rf"((?<![\d.$#-])\d{{1,3}}(?![\d.])|{CHINESE_NUMBER}|{ENGLISH_NUMBER})"
_QUANTITY_BEFORE = re.compile(
    rf"{_QUANTITY} ?(?:[x×] ?|(?!and |or )[a-z]+ (?:of )?(?:the )?|[\u4e00-\u9fff])?\Z"
)
_QUANTITY_AFTER = re.compile(
    r"s?\"?[ ,(]*(?:[x×] ?|\"?(?:qty|quantity)\"?: ?|(?=.{1,3}[个件台本只份张]))" + _QUANTITY
)
_TIMES = re.compile(r"\b(\d{1,3}) ?[x×] |(?<![a-z])[x×] ?(\d{1,3})\b", re.ASCII)
_HEAD_NOUN = re.compile(r"(?<= )[a-z]{4,}$|(?<=.)[\u4e00-\u9fff]{2}$")  # people say "the keyboard"
_VALUES_READ = 5000
_TEXT_READ = 20_000
_DAYS_READ = 4
_CATEGORIES_READ = 6
_MAX_COUNTED = 60


class Priced(NamedTuple):
    """Something with a price, and the texts by which someone might name it."""

    names: list[str]
    price: float
    quantity: float

    @property
    def total(self) -> float:
        return self.price * self.quantity


class Figures:
    def __init__(self, value: Any) -> None:
        self.amounts: list[float] = []
        self.others: list[float] = []
        self.counts: list[float] = []
        self.quantities: list[float] = []
        """The counts that are named as such, in order."""
        self.rates: list[float] = []
        self.totals: list[float] = []
        self.priced: list[Priced] = []
        self.fields: dict[str, float] = defaultdict(float)
        """The total under each key, for sums over several sources."""
        self.items = 0
        """How many things there are in it to count."""
        self._unread = deque([("", parsed(value))])
        self._text_left = _TEXT_READ
        self._days: list[date] = []
        for _ in range(_VALUES_READ):
            if not self._unread:
                break
            self._read(*self._unread.popleft())
        self._unread.clear()
        if len(self._days) < _DAYS_READ:  # the nights of a stay; among many dates, any count is some gap
            self.counts[:0] = (abs((later - day).days) for day, later in pairwise(self._days))

    def _read(self, path: str, value: Any) -> None:
        """`path` is the last two keys, so that each value under `prices` is a price."""
        key = path.rpartition(" ")[2]
        if isinstance(value, dict):
            self._unread += ((f"{key} {name}", item) for name, item in islice(value.items(), _VALUES_READ))
            if _MONEY_KEY.search(key) or all(isinstance(row, dict) for row in value.values()):
                self._add_up(list(value.values()), path)
            self._note_if_priced(value)
        elif isinstance(value, list):
            self._unread += ((path, item) for item in value[:_VALUES_READ])
            self.counts.append(len(value))
            self.items += len(value)
            self._add_up(value, path)
        elif (number := _as_number(path, value)) is not None:
            self._read_number(path, abs(number))
        elif isinstance(value, str):
            self._read_text(path, value)

    def _read_number(self, path: str, number: float) -> None:
        key = path.rpartition(" ")[2]
        if _RATE_KEY.search(key):
            if number < 1:
                self.rates.append(number)
                return
            if number < 100:
                self.rates.append(number / 100)
            if "rate" in key.lower():  # it may be one of exchange
                self.rates.append(number)
        self._file(path, number, is_money=bool(_MONEY_KEY.search(path)) and not COUNT_KEY.search(key))

    def _file(self, path: str, number: float, *, is_money: bool) -> None:
        self.fields[path] += number
        if is_money or not number.is_integer():
            self.amounts.append(number)
        else:
            self.others.append(number)
            if COUNT_KEY.search(path):
                self.counts.insert(0, number)
                self.quantities.append(number)
            elif number <= _MAX_COUNTED:
                self.counts.append(number)

    def _read_text(self, path: str, text: str) -> None:
        self.items += text.count("\n")
        text, self._text_left = text[: self._text_left], max(0, self._text_left - len(text))
        if not _NUMERAL.search(text) and NUMBER_WORDS.isdisjoint(text.lower().replace("-", " ").split()):
            return  # far quicker than the search below
        first = len(self.amounts)
        for match in _FIGURE.finditer(plain(text)):
            if not match["figure"]:
                continue
            number = readings(match["figure"])[0].value
            if match["percent"] or match["tenths"]:
                self.rates.append(number / (10 if match["tenths"] and number < 10 else 100))
            else:
                is_money = bool(match["before"] or match["after"]) or not number.is_integer()
                self._file(f"{path} {is_money}", number, is_money=is_money)
        if len(self.amounts) > first + 1:
            column = self.amounts[first:]
            times = [int(before or after) for before, after in _TIMES.findall(text)]
            if len(times) == len(column):
                self.totals.append(sum(map(mul, column, times)))
            self.totals += [sum(column), sum(column) / len(column)]
        if len(self._days) < _DAYS_READ:
            self._days += (
                day for meant in islice(days_in(text), _DAYS_READ) if (day := meant.in_year_of(date.min))
            )

    def _note_if_priced(self, record: dict[str, Any]) -> None:
        numbers = dict(_cells("", record, depth=1))
        quantity = next((number for name, number in numbers.items() if COUNT_KEY.search(name)), 1)
        names = [value.lower() for value in record.values() if isinstance(value, str) and 1 < len(value) < 80]
        names += [head[0] for name in names if (head := _HEAD_NOUN.search(name))]
        prices = (n for name, n in numbers.items() if _MONEY_KEY.search(name) and not COUNT_KEY.search(name))
        if names and (price := next(prices, None)):
            self.priced.append(Priced(names, abs(price), abs(quantity)))

    def _add_up(self, rows: list[Any], path: str) -> None:
        """The total and mean of each column, also times its row's quantity, by sign and by category."""
        columns: dict[tuple[str, object], list[float]] = defaultdict(list)
        parts: dict[tuple[str, object], list[float]] = defaultdict(list)
        for row in rows:
            numbers = dict(_cells(path, row))
            quantity = next((name for name in numbers if COUNT_KEY.search(name)), "")
            categories = (
                [cell for cell in row.values() if isinstance(cell, str)] if isinstance(row, dict) else []
            )
            for name, number in numbers.items():
                columns[name, ""].append(number)
                if quantity and name != quantity:
                    columns[name, quantity].append(number * numbers[quantity])
                for category in (number < 0, *categories[:_CATEGORIES_READ]):
                    parts[name, category].append(number)
        for (name, _), column in columns.items():
            if len(column) > 1:
                is_money, total = _is_money(name, column), abs(sum(column))
                (self.totals if is_money else self.others).append(total)
                (self.amounts if is_money and len(column) > 2 else self.others).append(total / len(column))
        for (name, _), part in parts.items():
            if 1 < len(part) < len(columns[name, ""]) and _is_money(name, part):
                self.totals.append(abs(sum(part)))


def _is_money(name: str, column: list[float]) -> bool:
    return bool(_MONEY_KEY.search(name)) or not all(map(float.is_integer, column))


def named_in(text: str, things: list[Priced]) -> list[Priced]:
    """The things that a text names, each in the quantity that it gives: `3 mugs`, `mug x3`, `三个杯子`."""
    text = plain(text[:_TEXT_READ]).lower()
    uses = Counter(name for thing in things for name in set(thing.names))
    found = []
    for thing in things:
        # What most of them share, such as a currency or a status, names none of them.
        telling = (name for name in thing.names if uses[name] <= max(2, len(things) // 3))
        if mention := next(((at, name) for name in telling if (at := text.rfind(name)) >= 0), None):
            start, stop = mention[0], mention[0] + len(mention[1])
            said = _QUANTITY_AFTER.match(text, stop) or _QUANTITY_BEFORE.search(
                text[max(0, start - 24) : start]
            )
            found.append(thing._replace(quantity=readings(said[1])[0].value) if said else thing)
    return found


def _cells(path: str, row: Any, depth: int = 2) -> Iterator[tuple[str, float]]:
    if isinstance(row, dict) and depth:
        for name, cell in row.items():
            yield from _cells(f"{path} {name}", cell, depth - 1)
    elif (number := _as_number(path, row)) is not None:
        yield path, number


def _as_number(path: str, value: Any) -> float | None:
    if isinstance(value, str) and _NUMERIC_TEXT.fullmatch(value):
        return float(value.lstrip("$€£¥"))
    if type(value) not in (int, float) or not abs(value) < 1e15:
        return None
    return round(float(value), 9) / (100 if path.lower().endswith("cents") else 1)
