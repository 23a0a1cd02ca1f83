"""The forms in which texts are compared, so that a value is found however it was written."""

from __future__ import annotations

import html
import re
import unicodedata
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from otel_trajectory.host.process import on_fork

_MAX_ESCAPE_LEVELS = 3
_CODE_POINTS = re.compile(r"\\(?<!\\\\)\\*+u[0-9a-fA-F]{4}(?:\\++u[0-9a-fA-F]{4})*+")
_PERCENT_ESCAPES = re.compile(r"%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*+")
_ENTITY = re.compile(r"&#?\w{1,32};")  # without its semicolon, `&region=` would lose `reg`
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}m")
_BACKSLASHES = re.compile(r"""\\\\*+(["'/])?""")
_SAME_SIGNS = {
    "'": "\u2018\u2019\u02bc`",
    '"': "\u201c\u201d\u201e",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",  # which are invisible
}
_PLAIN_SIGNS = {sign: plain for plain, signs in _SAME_SIGNS.items() for sign in signs}
_WITHOUT_ACCENTS = str.maketrans(_PLAIN_SIGNS | dict.fromkeys(map(chr, range(0x300, 0x370)), ""))
_ASCII = bytes(range(128))
_MAX_REPLACEMENTS = 50  # which together are as quick as one `translate`
# An escape, or any character outside ASCII but common signs, arrows, box drawing and most emoji.
_NOT_PLAIN = (
    r"\\u[[:xdigit:]]{4}|%[[:xdigit:]]{2}|&#?\w+;|[\xc3-\xe1\xe3-\xef\xf1-\xf4]"
    r"|\xc2[\xaa\xad\xb2\xb3\xb5\xb9\xba\xbc-\xbe]"
    r"|\xe2(?:\x80[^\x90-\xa3\xa6]|\x86[\x80-\x8f]|[^\x80\x86\x94-\x9e])|\xf0(?:[^\x9f]|\x9f[^\x8c-\xab])"
)


def normalised(text: str) -> str:
    """The text with JSON, URL and HTML escapes decoded, in one case and one Unicode form."""
    text = _BACKSLASHES.sub(lambda found: found[1] or "\\", _unescaped(text))
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    for sign, plain_sign in _PLAIN_SIGNS.items():
        text = text.replace(sign, plain_sign)
    return text


def without_accents(text: str) -> str:
    """The text decomposed, in one case outside ASCII. Unlike `normalised`, it takes each character alone."""
    characters = set(text.encode(errors="ignore").translate(None, _ASCII).decode())
    changes = {each: simple for each in characters if (simple := _simplified(each)) != each}
    if len(changes) > _MAX_REPLACEMENTS:
        return text.translate(str.maketrans(changes))
    for character, simple in changes.items():
        text = text.replace(character, simple)
    return text


def plain(json: bytes, patterns: tuple[str, ...] = ()) -> tuple[bytes, set[int]]:
    """JSON with no letter or digit hidden by an escape or an accent, and which of the patterns may be in it.

    The patterns are RE2's, over bytes, and ignore case. Most JSON is plain already, and is read only once.
    """
    found = _matching(json, patterns)
    if len(patterns) in found:
        json = without_accents(_unescaped(json.decode())).encode()
        found = _matching(json, patterns) if patterns else found
    return json, found


def _matching(json: bytes, patterns: tuple[str, ...]) -> set[int]:
    """A set that runs out of memory reports no match, not even of `^`. Then any of them may be there."""
    return set(_pattern_set(patterns).Match(json) or range(len(patterns) + 1))


@lru_cache(maxsize=16)
def _pattern_set(patterns: tuple[str, ...]) -> Any:
    import re2  # a reader that does not search has no need of it

    options = re2.Options()
    options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
    options.max_mem = 64 << 20
    found = re2.Set.SearchSet(options)
    for pattern in (*(f"(?i:{each})" for each in patterns), _NOT_PLAIN, "^"):
        found.Add(pattern.encode())
    found.Compile()
    return found


def _unescaped(text: str) -> str:
    for _ in range(_MAX_ESCAPE_LEVELS):
        before = text
        text = _CODE_POINTS.sub(_characters, text) if "\\" in text else text
        text = _PERCENT_ESCAPES.sub(_unquoted, text) if "%" in text else text
        text = _ENTITY.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text
        if text == before:
            break
    return _COLOUR.sub("", text) if "\x1b" in text else text


@lru_cache(maxsize=2**14)
def _simplified(character: str) -> str:
    """A sign that only becomes another is left as it is, since searches pass over both."""
    folded = unicodedata.normalize("NFKD", character).casefold()
    simple = unicodedata.normalize("NFKD", folded).translate(_WITHOUT_ACCENTS)
    return simple if not simple or any(map(str.isalnum, character + simple)) else character


def _characters(escapes: re.Match[str]) -> str:
    return bytes.fromhex(escapes[0].replace("\\", "").replace("u", "")).decode("utf-16-be", "replace")


def _unquoted(escapes: re.Match[str]) -> str:
    try:
        return unquote(escapes[0], errors="strict")
    except UnicodeDecodeError:  # it is no escape, as in `100%Abbey`
        return escapes[0]


on_fork(after_in_child=_pattern_set.cache_clear)  # a thread that is gone may have held the lock of a set
