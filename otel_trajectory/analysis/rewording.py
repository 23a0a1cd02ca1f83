"""Tells free text that was put in other words from a value that changed."""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory.model.record import PSEUDONYM

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""The characters, for a regular expression's class, of scripts that put no spaces between words."""

_MIN_WORDS = 3
_CHARACTERS_PER_WORD = 3  # in those scripts
_UNSPACED_TEXT = re.compile(f"[{UNSPACED}]+")
_SENTENCE_END = re.compile(r"[.!?:]\s+|[\n。！？]")
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_PUNCTUATION = ".,;:!?\"'“”‘’()，、；：（）「」"
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n['’]t\b", re.IGNORECASE)
# A program reads these, so each word counts even where they look like a sentence.
_EXACT_NAMES = re.compile(r"(?:\b|_)(?:command|cmd|code|script|sql|pattern|path|name|address)s?(?:\[\d+])?$")


def is_rewording(name: str, a: Any, b: Any) -> bool:
    """Whether two values of this name are prose with the same numbers, identifiers, names and negation.

    This reads no meaning, so it only decides what a diff shows first, and never what is a difference.
    """
    if not (isinstance(a, str) and isinstance(b, str)) or _EXACT_NAMES.search(name):
        return False
    facts = _facts(a)
    return facts is not None and facts == _facts(b)


def _facts(text: str) -> set[str] | None:
    """What a paraphrase of the text would have to keep, or `None` if the text is not prose."""
    facts = {match[0] for match in PSEUDONYM.finditer(text)} | ({"not"} if _NEGATION.search(text) else set())
    words = sum(map(len, _UNSPACED_TEXT.findall(text))) // _CHARACTERS_PER_WORD
    for sentence in _SENTENCE_END.split(PSEUDONYM.sub(" ", text)):
        tokens = (token.strip(_PUNCTUATION) for token in _UNSPACED_TEXT.sub(" x ", sentence).split())
        for position, token in enumerate(filter(None, tokens)):
            capitals = token[1:] if position == 0 or token.partition("'")[0] == "I" else token
            if _PLAIN_WORD.fullmatch(token) and capitals == capitals.lower():
                words += token != "x"
            else:
                facts.add(token)
    return facts if words >= max(_MIN_WORDS, len(facts)) else None
