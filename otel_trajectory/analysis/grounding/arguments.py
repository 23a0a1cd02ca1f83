"""Splits a call's arguments into mentions that need a source and texts that the agent may make up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from otel_trajectory.analysis.grounding.mentions import Mention, Severity, mentions_in
from otel_trajectory.analysis.grounding.numerals import COUNT_KEY, DIGITS, MONEY_KEY
from otel_trajectory.analysis.grounding.source_index import tokens_in
from otel_trajectory.analysis.phrases import name_words, sounds_like_a_read, vocabulary
from otel_trajectory.model.json_values import leaves

_ID_WORDS = vocabulary("id ids number no sku ref account recipient to iban user customer order 编号 单号")
_TARGET_WORDS = vocabulary("path file filename table database branch bucket host cluster name tag")
_CREATING_VERBS = vocabulary("create write save add new make put upload register insert publish 创建")
_COMMAND_KEYS = vocabulary("command cmd query sql")
_FREELY_CHOSEN_KEY = re.compile(r"(?i)idempot|nonce|request.?id|timeout|retries|ttl|limit|page")
_SOURCE_CODE = re.compile(
    r"[{};]\s*$|^\s*(?:def|class|import|function|#!|@@) ?|^\s*[\w.]+ ?= ?\S", re.MULTILINE
)
_ALPHANUMERIC_ID = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w#-]{2,64}")
_NUMERAL = re.compile(f"-?{DIGITS}")


def mentions_in_arguments(tool: str, arguments: Any) -> Iterator[Mention]:
    """The mentions that need a source: not source code, settings, or the name of a thing being created."""
    creates = not _CREATING_VERBS.isdisjoint(name_words(tool))
    for key, value in leaves(arguments):
        is_target = _is_target_key(key)
        if isinstance(value, bool) or _FREELY_CHOSEN_KEY.search(key) or (creates and is_target):
            continue
        text = str(value).strip()
        if (_is_id_key(key) or is_target) and text and " " not in text:
            yield from _identifier_mentions(text)
        elif _NUMERAL.fullmatch(text):
            yield from _number_mentions(key, text.removeprefix("-").removesuffix(".0"))
        elif key.lower() in _COMMAND_KEYS:  # a command may name things that it is about to make
            yield from (each.capped_at(Severity.WARN) for each in mentions_in(text) if each.kind != "number")
        elif not _SOURCE_CODE.search(text):
            yield from mentions_in(text)


def _identifier_mentions(text: str) -> Iterator[Mention]:
    inside = [mention for mention in mentions_in(text) if mention.kind in ("date", "url", "path")]
    if inside or text.startswith("["):
        yield from inside or mentions_in(text)
    else:  # a plain word may be the agent's own rendering of a name
        is_a_word = text.isalpha() and not text.isupper()
        yield Mention("identifier", text, text, Severity.WARN if is_a_word else Severity.FAIL)


def _number_mentions(key: str, digits: str) -> Iterator[Mention]:
    if digits in ("0", "1"):
        return
    words = name_words(key)
    if words and words[-1] == "cents" and digits.isdecimal():
        yield Mention("amount", digits, f"{int(digits) / 100:.2f}")
    elif words and MONEY_KEY.search(words[-1]):
        yield Mention("amount", digits, digits, context=key)
    else:  # a small number, other than a quantity, may be a setting that was the agent's to choose
        is_small = len(digits) <= (1 if COUNT_KEY.search(key) else 2)
        yield Mention("number", digits, digits, Severity.WARN if is_small else Severity.FAIL)


def authored_texts(tool: str, arguments: Any) -> list[str]:
    """The arguments that are the agent's own work, such as a file that it wrote and the file's name.

    Searching for something does not make it exist, though reading a file shows that the file does.
    """
    reads = sounds_like_a_read(tool)
    texts = ((key, value) for key, value in leaves(arguments) if isinstance(value, str))
    return [text for key, text in texts if (_is_target_key(key) if reads else not _is_id_key(key))]


def identifiers_in_arguments(arguments: Any) -> frozenset[str]:
    """The identifiers, as lower-case tokens, of the things that a call acts on."""
    tokens = []
    for key, value in leaves(arguments):
        looks_like_an_id = isinstance(value, str) and _ALPHANUMERIC_ID.fullmatch(value)
        if looks_like_an_id or _is_id_key(key) or _is_target_key(key):
            tokens += tokens_in(str(value))
    return frozenset(tokens)


def _is_id_key(key: str) -> bool:
    """Whether a parameter holds the id of an existing thing, as `order_id` and `to` do."""
    return not _ID_WORDS.isdisjoint(name_words(key)[-1:])


def _is_target_key(key: str) -> bool:
    """Whether a parameter names a thing that the call may create, as `path` and `branch` do."""
    return not _TARGET_WORDS.isdisjoint(name_words(key)[-1:])
