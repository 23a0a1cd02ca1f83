"""Reads a call's arguments: the mentions that need a source, and the things that the call acts on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from otel_trajectory.analysis.grounding.mentions import Mention, Severity, mentions_in
from otel_trajectory.analysis.grounding.numerals import COUNT_KEY, DIGITS, MONEY_KEY
from otel_trajectory.analysis.grounding.source_index import tokens_in
from otel_trajectory.analysis.phrases import name_words, vocabulary
from otel_trajectory.model.json_values import leaves

_ID_WORDS = vocabulary("id ids number no sku ref account recipient to iban user customer order 编号 单号")
_TARGET_WORDS = vocabulary("path file filename table database branch bucket host cluster name tag")
_DESTROYING_VERBS = vocabulary("delete drop remove 删除")
_FREELY_CHOSEN_KEY = re.compile(r"(?i)idempot|nonce|request.?id|limit|line|page")
_ALPHANUMERIC_ID = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w#-]{2,64}")
_ONE_CODE = re.compile(r"#?[\w.-]{2,64}", re.ASCII)
_SEVERAL_DIGITS = re.compile(r"\d\D*\d|^[A-Z\d]{6}")
_NUMERAL = re.compile(f"-?{DIGITS}")


def mentions_in_arguments(tool: str, arguments: Any) -> Iterator[Mention]:
    """The values that must have come from somewhere: ids, addresses, dates, amounts and quantities.

    Commands, code, settings and the names of things that the call may be making are the agent's to choose.
    """
    values = list(leaves(arguments))
    destroys = not _DESTROYING_VERBS.isdisjoint(name_words(tool))
    writes_a_file = any(_ends_in(key, _TARGET_WORDS - {"name"}) for key, _ in values)
    for key, value in values:
        is_target, text = _ends_in(key, _TARGET_WORDS), str(value).strip()
        if isinstance(value, bool) or _FREELY_CHOSEN_KEY.search(key) or (is_target and not destroys):
            continue
        if (is_target or _ends_in(key, _ID_WORDS)) and _ONE_CODE.fullmatch(text):
            # A plain word may be the agent's own rendering of a name, and `n1` a name that it gives.
            severity = Severity.FAIL if _SEVERAL_DIGITS.search(text) else Severity.WARN
            dates = (mention for mention in mentions_in(text) if mention.kind == "date")
            yield next(dates, Mention("identifier", text, text, severity))
        elif _NUMERAL.fullmatch(text):
            yield from _number_mentions(key, text.removeprefix("-").removesuffix(".0"))
        elif not writes_a_file and key.lower() not in ("command", "cmd", "code", "script", "query", "sql"):
            yield from (each for each in mentions_in(text) if each.kind in ("identifier", "amount", "date"))


def _number_mentions(key: str, digits: str) -> Iterator[Mention]:
    noun = "".join(name_words(key)[-1:])
    if digits in ("0", "1"):
        return
    if COUNT_KEY.search(key):
        yield Mention("number", digits, digits, Severity.FAIL if len(digits) > 2 else Severity.WARN)
    elif noun == "cents" and digits.isdecimal():
        yield Mention("amount", digits, f"{int(digits) / 100:.2f}")
    elif MONEY_KEY.search(noun):
        yield Mention("amount", digits, digits, context=key)


def identifiers_in_arguments(arguments: Any) -> frozenset[str]:
    """The identifiers, as lower-case tokens, of the things that a call acts on."""
    tokens = []
    for key, value in leaves(arguments):
        looks_like_an_id = isinstance(value, str) and _ALPHANUMERIC_ID.fullmatch(value)
        if looks_like_an_id or _ends_in(key, _ID_WORDS) or _ends_in(key, _TARGET_WORDS):
            tokens += tokens_in(str(value))
    return frozenset(tokens)


def _ends_in(key: str, nouns: frozenset[str]) -> bool:
    return not nouns.isdisjoint(name_words(key)[-1:])
