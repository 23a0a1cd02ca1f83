"""Reads the numbers in a source as operands: amounts, counts, rates, totals and line items."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import date
from itertools import islice, pairwise
from operator import mul
from typing import Any, NamedTuple

from otel_trajectory.analysis.grounding import numerals
from otel_trajectory.analysis.grounding.dates import dates_in
from otel_trajectory.analysis.grounding.numerals import CHINESE_NUMBER, COUNT_KEY, ENGLISH_NUMBER, MONEY_KEY
from otel_trajectory.model.json_values import parsed

_NUMBER_IN_TEXT = re.compile(
    rf"{numerals.MAY_START}(?:{numerals.TIMESTAMP}|^ *\d+[.)] "  # times and list markers are passed over
    rf"|(?P<before>{numerals.CURRENCY_BEFORE})?{numerals.NUMBER_START}"
    rf"(?P<number>{numerals.DIGITS}{numerals.SCALE}?(?!{numerals.REST_OF_A_CODE})"
    rf"|{CHINESE_NUMBER}|{ENGLISH_NUMBER})"
    rf"(?:(?P<percent>{numerals.PERCENT})|(?P<tenths> ?折)|(?P<after>{numerals.CURRENCY_AFTER}))?)",
    re.ASCII | re.MULTILINE,
)
_NUMERAL = re.compile(r"[\d一二两三四五六七八九十]")
_NUMERIC_TEXT = re.compile(r"[$€£¥]?\d{1,9}\.\d{1,4}|[$€£¥]\d{1,9}")
_RATE_KEY = re.compile("rate|percent|pct|ratio|discount|tax|vat|^ap[ry]$|率|折扣", re.IGNORECASE)
_QUANTITY = rf"((?<![\d.$#-])\d{{1,3}}(?![\d.])|{CHINESE_NUMBER}|{ENGLISH_NUMBER})"
_QUANTITY_BEFORE = re.compile(
    rf"{_QUANTITY} ?(?:[x×] ?|(?!and |or )[a-z]+ (?:of )?(?:the )?|[\u4e00-\u9fff])?\Z"
)
_QUANTITY_AFTER = re.compile(
    r"s?\"?[ ,(]*(?:[x×] ?|\"?(?:qty|quantity)\"?: ?|(?=.{1,3}[个件台本只份张]))" + _QUANTITY
)
_TIMES = re.compile(r"\b(\d{1,3}) ?[x×] |(?<![a-z])[x×] ?(\d{1,3})\b", re.ASCII)
_HEAD_NOUN = re.compile(r"(?<= )[a-z]{4,}$|(?<=.)[\u4e00-\u9fff]{2}$")  # people say "the keyboard"
_MAX_VALUES = 5000
_MAX_TEXT_LENGTH = 20_000
_MAX_DATES = 4
_MAX_CATEGORIES = 6
_MAX_COUNT = 60


class LineItem(NamedTuple):
    """A thing with a price and a quantity, and the texts by which someone might name it."""

    names: list[str]
    price: float
    quantity: float

    @property
    def total(self) -> float:
        return self.price * self.quantity


class SourceNumbers:
    """The numbers in one source, grouped by their role in a calculation."""

    def __init__(self, value: Any) -> None:
        self.amounts: list[float] = []  # money, and any number with a fraction
        self.others: list[float] = []
        self.counts: list[float] = []  # possible multipliers, likeliest first
        self.quantities: list[float] = []  # the counts under keys such as `qty`, in order
        self.rates: list[float] = []
        self.totals: list[float] = []  # of columns of money
        self.line_items: list[LineItem] = []
        self.totals_by_key: dict[str, float] = defaultdict(float)  # for sums over several sources
        self.item_count = 0  # list items and lines, which the agent may have counted
        self._unread = deque([("", parsed(value))])
        self._text_left = _MAX_TEXT_LENGTH
        self._days: list[date] = []
        for _ in range(_MAX_VALUES):
            if not self._unread:
                break
            self._read(*self._unread.popleft())
        self._unread.clear()
        if len(self._days) < _MAX_DATES:  # the nights of a stay; among many dates, any count is some gap
            self.counts[:0] = (abs((later - day).days) for day, later in pairwise(self._days))

    def _read(self, path: str, value: Any) -> None:
        """`path` is the last two keys, so that each value under `prices` is a price."""
        key = path.rpartition(" ")[2]
        if isinstance(value, dict):
            self._unread += ((f"{key} {name}", item) for name, item in islice(value.items(), _MAX_VALUES))
            if MONEY_KEY.search(key) or all(isinstance(row, dict) for row in value.values()):
                self._add_totals(list(value.values()), path)
            self._add_line_item(value)
        elif isinstance(value, list):
            self._unread += ((path, item) for item in value[:_MAX_VALUES])
            self.counts.append(len(value))
            self.item_count += len(value)
            self._add_totals(value, path)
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
        self._add_number(path, number, is_money=bool(MONEY_KEY.search(path)) and not COUNT_KEY.search(key))

    def _add_number(self, path: str, number: float, *, is_money: bool) -> None:
        self.totals_by_key[path] += number
        if is_money or not number.is_integer():
            self.amounts.append(number)
        else:
            self.others.append(number)
            if COUNT_KEY.search(path):
                self.counts.insert(0, number)
                self.quantities.append(number)
            elif number <= _MAX_COUNT:
                self.counts.append(number)

    def _read_text(self, path: str, text: str) -> None:
        self.item_count += text.count("\n")
        text, self._text_left = text[: self._text_left], max(0, self._text_left - len(text))
        if not _may_hold_a_number(text):
            return
        first = len(self.amounts)
        for match in _NUMBER_IN_TEXT.finditer(numerals.normalized(text)):
            if not match["number"]:
                continue
            number = numerals.parse_number(match["number"])[0].value
            if match["percent"] or match["tenths"]:
                self.rates.append(number / (10 if match["tenths"] and number < 10 else 100))
            else:
                is_money = bool(match["before"] or match["after"]) or not number.is_integer()
                self._add_number(f"{path} {is_money}", number, is_money=is_money)
        if len(self.amounts) > first + 1:
            column = self.amounts[first:]
            times = [int(before or after) for before, after in _TIMES.findall(text)]
            if len(times) == len(column):
                self.totals.append(sum(map(mul, column, times)))
            self.totals += [sum(column), sum(column) / len(column)]
        if len(self._days) < _MAX_DATES:
            days = (day.in_year_of(date.min) for day in islice(dates_in(text), _MAX_DATES))
            self._days += filter(None, days)

    def _add_line_item(self, record: dict[str, Any]) -> None:
        numbers = dict(_cells("", record, depth=1))
        quantity = next((number for name, number in numbers.items() if COUNT_KEY.search(name)), 1)
        names = [value.lower() for value in record.values() if isinstance(value, str) and 1 < len(value) < 80]
        names += [head[0] for name in names if (head := _HEAD_NOUN.search(name))]
        prices = (n for name, n in numbers.items() if MONEY_KEY.search(name) and not COUNT_KEY.search(name))
        if names and (price := next(prices, None)):
            self.line_items.append(LineItem(names, abs(price), abs(quantity)))

    def _add_totals(self, rows: list[Any], path: str) -> None:
        """Add the total and mean of each column, also times its row's quantity, by sign and by category."""
        columns: dict[tuple[str, object], list[float]] = defaultdict(list)
        parts: dict[tuple[str, object], list[float]] = defaultdict(list)
        for row in rows:
            numbers = dict(_cells(path, row))
            quantity = next((name for name in numbers if COUNT_KEY.search(name)), "")
            cells = row.values() if isinstance(row, dict) else ()
            categories = [cell for cell in cells if isinstance(cell, str)]
            for name, number in numbers.items():
                columns[name, ""].append(number)
                if quantity and name != quantity:
                    columns[name, quantity].append(number * numbers[quantity])
                for category in (number < 0, *categories[:_MAX_CATEGORIES]):
                    parts[name, category].append(number)
        for (name, _), column in columns.items():
            if len(column) > 1:
                is_money, total = _is_money(name, column), abs(sum(column))
                (self.totals if is_money else self.others).append(total)
                (self.amounts if is_money and len(column) > 2 else self.others).append(total / len(column))
        for (name, _), part in parts.items():
            if 1 < len(part) < len(columns[name, ""]) and _is_money(name, part):
                self.totals.append(abs(sum(part)))


def _may_hold_a_number(text: str) -> bool:
    """A test that is far quicker than a search for `_NUMBER_IN_TEXT`."""
    if _NUMERAL.search(text):
        return True
    return not numerals.NUMBER_WORDS.isdisjoint(text.lower().replace("-", " ").split())


def _is_money(name: str, column: list[float]) -> bool:
    return bool(MONEY_KEY.search(name)) or not all(map(float.is_integer, column))


def items_named_in(text: str, items: list[LineItem]) -> list[LineItem]:
    """The items that a text names, each in the quantity that it gives: `3 mugs`, `mug x3`, `三个杯子`."""
    text = numerals.normalized(text[:_MAX_TEXT_LENGTH]).lower()
    uses = Counter(name for item in items for name in set(item.names))
    found = []
    for item in items:
        # What most of them share, such as a currency or a status, names none of them.
        distinctive = (name for name in item.names if uses[name] <= max(2, len(items) // 3))
        if named := next(((at, name) for name in distinctive if (at := text.rfind(name)) >= 0), None):
            start, name = named
            before = text[max(0, start - 24) : start]
            said = _QUANTITY_AFTER.match(text, start + len(name)) or _QUANTITY_BEFORE.search(before)
            found.append(item._replace(quantity=numerals.parse_number(said[1])[0].value) if said else item)
    return found


def _cells(path: str, row: Any, depth: int = 2) -> Iterator[tuple[str, float]]:
    """The numbers in a row, each with the keys that lead to it."""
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
