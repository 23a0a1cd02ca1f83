"""The specifics in a call's arguments: those that someone must supply, and those the agent may coin."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.grounding.figures import COUNT_KEY
from otel_trajectory.analysis.grounding.mentions import Mention, Weight, mentions_in
from otel_trajectory.analysis.grounding.numerals import DIGITS, MONEY_WORDS
from otel_trajectory.analysis.phrases import name_words, sounds_like_a_read, vocabulary
from otel_trajectory.model.json_values import leaves

_NAMING_WORDS = vocabulary("id ids number no sku ref account recipient to iban user customer order 编号 单号")
_TARGET_WORDS = vocabulary("path file filename table database branch bucket host cluster name tag")
_CREATING_VERBS = vocabulary("create write save add new make put upload register insert publish 创建")
_COMMAND_KEYS = vocabulary("command cmd query sql")
_AGENTS_CHOICE = re.compile(r"(?i)idempot|nonce|request.?id|timeout|retries|ttl|limit|page")
_MONEY_KEY = re.compile(f"(?i){MONEY_WORDS}")
_CODE = re.compile(r"[{};]\s*$|^\s*(?:def|class|import|function|#!|@@) ?|^\s*[\w.]+ ?= ?\S", re.MULTILINE)
_BARE_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w#-]{2,64}")
_NUMERAL = re.compile(f"-?{DIGITS}")


def mentions_passed(tool: str, arguments: Any) -> Iterator[Mention]:
    """What the call acts on and with, less the code and the names of new things that the agent makes up."""
    creates = not _CREATING_VERBS.isdisjoint(name_words(tool))
    for key, value in leaves(arguments):
        targets = _is_target(key)
        if isinstance(value, bool) or _AGENTS_CHOICE.search(key) or (creates and targets):
            continue
        text = str(value).strip()
        if (_names_something(key) or targets) and text and " " not in text:
            yield from _named(text)
        elif _NUMERAL.fullmatch(text):
            yield from _numeric(key, text.removeprefix("-").removesuffix(".0"))
        elif key.lower() in _COMMAND_KEYS:  # a command may name things that it is about to make
            yield from (each.at_most(Weight.DOUBTFUL) for each in mentions_in(text) if each.kind != "number")
        elif not _CODE.search(text):
            yield from mentions_in(text)


def _names_something(key: str) -> bool:
    """Whether a parameter holds the identifier of something that exists, as `order_id` and `to` do."""
    return not _NAMING_WORDS.isdisjoint(name_words(key)[-1:])


def _named(text: str) -> Iterator[Mention]:
    inside = [mention for mention in mentions_in(text) if mention.kind in ("date", "url", "path")]
    if inside or text.startswith("["):
        yield from inside or mentions_in(text)
    else:  # a plain word may be the agent's own rendering of a name
        is_a_word = text.isalpha() and not text.isupper()
        yield Mention("identifier", text, text, Weight.DOUBTFUL if is_a_word else Weight.FIRM)


def _numeric(key: str, digits: str) -> Iterator[Mention]:
    if digits in ("0", "1"):
        return
    words = name_words(key)
    if words and words[-1] == "cents" and digits.isdecimal():
        yield Mention("amount", digits, f"{int(digits) / 100:.2f}")
    elif words and _MONEY_KEY.search(words[-1]):
        yield Mention("amount", digits, digits, context=key)
    else:  # a small number, other than a quantity, may be a setting that was the agent's to choose
        settable = 1 if COUNT_KEY.search(key) else 2
        yield Mention("number", digits, digits, Weight.FIRM if len(digits) > settable else Weight.DOUBTFUL)


def coined(tool: str, arguments: Any) -> list[str]:
    """The texts in a call that are the agent's own work, such as a file that it wrote, and its name.

    Searching for something does not make it exist, though reading a file shows that the file does.
    """
    reads = sounds_like_a_read(tool)
    texts = ((key, value) for key, value in leaves(arguments) if isinstance(value, str))
    return [text for key, text in texts if (_is_target(key) if reads else not _names_something(key))]


def _is_target(key: str) -> bool:
    return not _TARGET_WORDS.isdisjoint(name_words(key)[-1:])


def identifiers_passed(arguments: Any) -> frozenset[str]:
    """The identifiers, as lower-case tokens, of what a call acts on."""
    values = (
        str(value)
        for key, value in leaves(arguments)
        if _names_something(key) or _is_target(key) or _is_code(value)
    )
    return frozenset(token for value in values for token in tokens_in(value))


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and bool(_BARE_CODE.fullmatch(value))
