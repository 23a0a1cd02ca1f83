"""Made-up values that an agent is given in place of pseudonyms, so that it can parse and validate them."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, timedelta
from itertools import count
from typing import Any

from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.pseudonyms import INTEGER_SUFFIX

_DATE_LAYOUTS = {
    "birth_date": "%Y-%m-%d",
    "birth_date_time": "%Y-%m-%dT00:00:00",
    "birth_date_dmy": "%d/%m/%Y",
    "birth_date_mdy": "%m/%d/%Y",
    "birth_date_dotted": "%d.%m.%Y",
    "birth_date_compact": "%Y%m%d",
    "birth_date_text": "%d %B %Y",
}
_SHAPES = re.compile(
    r"user\d+@example\.com|\d+ Example Street|\b\d\d [A-Z][a-z]+ \d{4}\b|\bDE\d{20}\b"
    r"|(?<![\w.])\+?\d+(?:[-./]\d+)*(?:T00:00:00)?(?!\w)"
)
# Inside JSON text, the pseudonym of a number has quotes that the number had not.
_PSEUDONYM = re.compile(rf'"(?=\[\w+{INTEGER_SUFFIX}:)(?P<number>\[[\w:]+\])"|{PSEUDONYM.pattern}')


def _digits(seed: int, length: int) -> str:
    """With no leading zero, which a number would lose."""
    return str(10 ** (length - 1) + seed % (9 * 10 ** (length - 1)))


def _card(seed: int) -> str:
    body = f"400000{_digits(seed, 9)}"
    doubled = (sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(body))
    return f"{body}{-sum(doubled) % 10}"


def _iban(seed: int) -> str:
    account = _digits(seed, 18)
    return f"DE{98 - int(f'{account}131400') % 97:02}{account}"


def _birthday(seed: int) -> date:
    """Past the twelfth, so that the day cannot be taken for the month."""
    return date(1950 + seed % 50, 1 + seed // 50 % 12, 13) + timedelta(seed // 600 % 16)


def _cn_id(seed: int) -> str:
    bodies = (f"110101{_birthday(seed):%Y%m%d}{_digits(seed + n, 3)}" for n in count())
    checks = ((body, (1 - 2 * int(body, 13)) % 11) for body in bodies)
    return next(f"{body}{check}" for body, check in checks if check < 10)


_MAKERS: dict[str, Callable[[int], str]] = {
    "email": lambda seed: f"user{_digits(seed, 9)}@example.com",
    "phone": lambda seed: f"+1202{2 + seed % 8}{_digits(seed // 8, 6)}",
    "card": _card,
    "iban": _iban,
    "cn_id": _cn_id,
    "ssn": lambda seed: f"{100 + seed % 500}-{_digits(seed // 500, 2)}-{_digits(seed // 50_000, 4)}",
    "id_number": lambda seed: _digits(seed, 9),
    "bank_account": lambda seed: _digits(seed, 10),
    "postcode": lambda seed: _digits(seed, 5),
    "street_address": lambda seed: f"{_digits(seed, 5)} Example Street",
}


class FakeValues:
    """Gives each pseudonym of a number, date or address a value of that shape, and maps the value back.

    The value follows from the digest, so it is the same in every replay. Names and secrets are any text
    already, and stay pseudonyms.
    """

    def __init__(self) -> None:
        self._values: dict[str, str | int] = {}
        self._pseudonyms: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._pseudonyms)

    def given(self) -> list[tuple[str, str]]:
        """Each fake value so far, as text, with its pseudonym."""
        return [(str(value), token) for token, value in list(self._values.items()) if value != token]

    def in_text(self, text: str) -> str | int:
        """The text with fake values in it. It is a number if it was the pseudonym of one."""
        if PSEUDONYM.fullmatch(text):
            return self._value_of(text)
        return _PSEUDONYM.sub(lambda found: str(self._value_of(found["number"] or found[0])), text)

    def mapped_back(self, value: Any) -> Any:
        """A JSON value with the pseudonyms in place of the fake values that were given out."""
        return map_leaves(value, self._leaf_mapped_back) if self._pseudonyms else value

    def _leaf_mapped_back(self, leaf: Any) -> Any:
        if isinstance(leaf, str):
            return _SHAPES.sub(lambda found: self._pseudonyms.get(found[0], found[0]), leaf)
        return self._pseudonyms.get(str(leaf), leaf) if type(leaf) is int else leaf

    def _value_of(self, pseudonym: str) -> str | int:
        if pseudonym not in self._values:
            self._values[pseudonym] = self._made_up(pseudonym)
        return self._values[pseudonym]

    def _made_up(self, pseudonym: str) -> str | int:
        kind, _, digest = pseudonym.strip("[]").partition(":")
        is_number, kind = kind.endswith(INTEGER_SUFFIX), kind.removesuffix(INTEGER_SUFFIX)
        if not (PSEUDONYM.fullmatch(pseudonym) and (is_number or kind in _MAKERS or kind in _DATE_LAYOUTS)):
            return pseudonym
        first = int(digest[-12:], 16)
        for seed in range(first, first + 1000):  # the first that does not stand for another value
            spellings = _spellings(kind, seed)
            if self._pseudonyms.get(spellings[0], pseudonym).endswith(f"{digest}]"):
                break
        for spelling in spellings:
            self._pseudonyms.setdefault(spelling, pseudonym)
        return int(re.sub(r"\D", "", spellings[0])) if is_number else spellings[0]


def _spellings(kind: str, seed: int) -> list[str]:
    """The value, and then the other forms in which an agent may hand it back."""
    if kind in _DATE_LAYOUTS:
        return [_birthday(seed).strftime(layout) for layout in (_DATE_LAYOUTS[kind], *_DATE_LAYOUTS.values())]
    value = _MAKERS.get(kind, _MAKERS["id_number"])(seed)
    return [value, re.sub(r"[+-]", "", value)]


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a JSON value with `change` applied to each key and to each value that is no container."""
    if isinstance(value, dict):
        return {str(change(key)): map_leaves(item, change) for key, item in value.items()}
    return [map_leaves(item, change) for item in value] if isinstance(value, list | tuple) else change(value)
