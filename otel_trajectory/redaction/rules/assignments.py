"""Finds the value that is assigned to a sensitive name: `name = value`, `name: value` and their like."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import literals, looks, names, prose
from otel_trajectory.redaction.rules.base import SensitiveValue, skip_over
from otel_trajectory.redaction.rules.literals import OPENS_STRING, QUOTE, Literal
from otel_trajectory.redaction.rules.mentions import NameInText
from otel_trajectory.redaction.rules.vocabulary import EVERYDAY

_AFTER_NAME = rf"(?:{QUOTE}\]?|\]|\*\*|__)?(?: [(\[][\w =]{{1,20}}[)\]]){{0,2}}"
_TYPE = r"(?:\??: ?&?[A-Za-z][\w.\[\]<>| ]{1,30}?| string|\[\d*\])(?= = )"
OPERATOR = re.compile(
    rf"{_AFTER_NAME}(?:{_TYPE})?[ \t]{{0,60}}"
    r"(?P<sign>:=|=>|[!=]==?|\?=|:-(?=\S)|:(?!:|//)|=|：|＝|<-)(?:\*\*(?= ))?[ \t]{0,60}"
    r"(?:(?:&[a-z][\w-]{0,40}|!!\w{1,10}|!unsafe)(?: +|(?=\r?\n)))?"  # a YAML anchor or tag
)
_STARTS_LINE = re.compile(r"[\s+*#>-]*(?:export |set |ENV |ARG |\$env:)?")
_HOLDS_ONE_SETTING = re.compile(r"""\s*(?:- )?["']?""")
_OPENS_BLOCK = re.compile(r"(?P<scalar>[|>][+\d-]{0,2}|<<-?~?[A-Z]{2,20})?[ \t]{0,60}\r?\n")
_BLOCK_LINE = re.compile(r"(?m)(?P<indent>[ \t]*)(?P<item>- +)?(?P<key>[\w.-]+:(?: +|$))?(?P<rest>.*)\n?")
_MAX_BLOCK_LINES = 40
_OPENS_LIST = re.compile(r"[\[(]\s{0,80}")
_LIST_OF_WORDS = re.compile(r"(?<= )\[([^][\n\0]{1,400})\](?!\S)")
# In `input("Password: ") + "!"` the quote closes a string instead of opening one.
_CLOSES_STRING = re.compile(r"[),;:\]}]{1,9}(?:[\s\"']|\Z)|\s")
_WORDS = re.compile(r"[^\W_]{1,20}(?: [^\W_]{1,20}){1,23}[!.]?")
_ENDS_EXPRESSION = re.compile(r"[,;]?(?: ?[)}]|(?<=[,;])\r?\n)| (?:or|if|and|as|[+?|]|\|\||\?\?) ")
_ENDS_ITEM = re.compile(r"[,;](?: |\Z)")
# What leads to a literal later in the statement: a default, the new side of a change, or else any call.
_LATER_LITERAL = re.compile(
    rf"(?:[^\n;,=]{{0,80}}?(?:\|\||\?\?|\?:| or| ->|\bdefault ?[=:]|(?:env|get|fetch)\({QUOTE}[\w.]+{QUOTE},)"
    rf"|(?:new )?Secret\w*\(|(?P<call>(?:(?!get|find|read|load)[^\n;,=\"']){{1,80}}\()) ?{OPENS_STRING}"
)


def assigned(mention: NameInText, operator: re.Match[str]) -> Iterator[SensitiveValue]:
    """The values after `operator`, a match of `OPERATOR` at the end of the name."""
    text, position = mention.text, operator.end()
    if mention.before.endswith("/"):  # the name ends a path
        mention = mention._replace(category=names.less_certain(mention.category))
    if block := _OPENS_BLOCK.match(text, position):
        yield from _block(mention, block.end(), is_scalar=bool(block["scalar"]))
        return
    opening = _OPENS_LIST.match(text, position)
    if items := literals.quoted_items(text, opening.end()) if opening else []:
        for item in items:
            yield from mention.values(item)
        return
    if words := _LIST_OF_WORDS.match(text, position):
        for word in re.finditer(r"[^\s,]+", words[1]):
            first, last = (words.start(1) + edge for edge in word.span())
            yield from mention.values(Literal(first, last, last), is_certain=False)
        return
    if quoted := literals.quoted_at(text, position):
        if not _CLOSES_STRING.match(text, quoted.start, quoted.end) or re.search("[\"']", operator[0]):
            yield from mention.values(quoted)
        position = quoted.after
    elif found := list(_unquoted(mention, operator)):
        yield from found
        return
    if (later := _LATER_LITERAL.match(text, position)) and (quoted := literals.quoted_at(text, later.end())):
        yield from mention.values(quoted, is_certain=not later["call"])


def _unquoted(mention: NameInText, operator: re.Match[str]) -> Iterator[SensitiveValue]:
    if mention.category in looks.FORMATS:
        return prose.in_sentence(mention)
    if operator["sign"] in ("==", "===", "!=", "!=="):
        return iter(())
    if mention.category == "cookie":
        return mention.values(literals.line_at(mention.text, operator.end(), 8192))
    if mention.category in names.SECRETS:
        return _unquoted_secret(mention, operator)
    return prose.name_or_address(mention, operator.end())


def _unquoted_secret(mention: NameInText, operator: re.Match[str]) -> Iterator[SensitiveValue]:
    """A word or a passphrase. On a line of its own, as in `.env` or YAML, its punctuation is part of it."""
    text, position = mention.text, operator.end()
    is_setting = bool(_STARTS_LINE.fullmatch(mention.before)) and (
        operator[0] != "=" or mention.name.isupper()
    )
    scheme = literals.SCHEME.match(text, position)
    word = literals.word_at(text, scheme.end() if scheme else position, whole=is_setting)
    if text[word.end - 1] in ",;":
        word = literals.word_at(text, word.start)
    value, line = text[word.start : word.end], literals.line_at(text, position, 300)
    if value.isalpha() and not scheme and _WORDS.fullmatch(phrase := text[line.start : line.end]):
        is_label = operator["sign"] == ":"
        is_passphrase = phrase.count(" ") > 1 and EVERYDAY.isdisjoint(phrase.lower().split())
        # Nothing but the value can follow in an INI file, or in a string that holds one variable.
        is_rest = (
            operator[0] == "=" and _HOLDS_ONE_SETTING.fullmatch(mention.before) and phrase.count(" ") > 1
        )
        if is_rest or (is_passphrase and (phrase.islower() if is_label else is_setting)):
            return mention.values(line)
        if is_label:  # a sentence goes on
            return prose.in_sentence(mention)
    ends_expression = _ENDS_EXPRESSION.match(text, word.end) is not None
    in_code = ends_expression or " =" in operator[0] or _ENDS_ITEM.match(text, word.end) is not None
    is_attribute = "." in mention.name and " =" in operator[0]
    is_variable = (ends_expression or is_attribute) and re.fullmatch(r"[A-Za-z][a-z]+", value)
    if (
        len(value) < 3 + value.isdigit()
        or is_variable
        or text.startswith("\0", word.end)
        or looks.is_code(value, in_code=in_code)
    ):
        return iter(())
    return mention.values(word._replace(start=position))


def _block(mention: NameInText, position: int, *, is_scalar: bool) -> Iterator[SensitiveValue]:
    """The lines below a YAML key: a block of text, a list, or a mapping."""
    text, indent = mention.text, len(mention.before)
    below: list[re.Match[str]] = []
    while (line := _BLOCK_LINE.match(text, position, position + 4000)) and line[0].strip():
        is_outside = len(line["indent"]) + bool(line["item"]) <= indent
        if (is_outside and (below or is_scalar or line["key"])) or (
            len(below) > _MAX_BLOCK_LINES and not is_scalar
        ):
            break
        below.append(line)
        position = line.end()
    if is_scalar and below:
        end = below[-1].start() + len(below[-1][0].rstrip())
        yield from mention.values(Literal(below[0].end("indent"), end, end))
        yield skip_over(mention.start, end)
        return
    for line in below:
        key, start = (line["key"] or "").rstrip(": "), line.start("rest")
        literal = literals.quoted_at(text, start) or literals.line_at(text, start, 4000)
        if not (names.is_about(key) or mention.is_code(literal)):
            is_value = (
                key == "value"
                or (line["item"] and not key)
                or (literal.quoted and mention.name.endswith("s"))
            )
            yield from mention.values(literal, is_certain=bool(is_value))
