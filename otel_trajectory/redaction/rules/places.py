"""Finds the value that belongs to a sensitive name, by where it stands in code, configuration or markup."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import literals, looks, names, prose, tables
from otel_trajectory.redaction.rules.base import QUOTE, SensitiveValue, StructureRule, skip_over
from otel_trajectory.redaction.rules.literals import Literal
from otel_trajectory.redaction.rules.mentions import Mention, mention_at
from otel_trajectory.redaction.rules.vocabulary import EVERYDAY

_Q = r"""\\{0,15}+["'`]"""
_OPENS_STRING = rf"(?=[bru@]?{_Q})"
_TYPE = r"(?:\??: ?&?[A-Za-z][\w.\[\]<>| ]{1,30}?| string|\[\d*\])"
_OPERATOR = re.compile(
    rf"(?:{_Q}\]?|\]|\*\*|__| \([\w ]{{1,20}}\))?(?:{_TYPE}(?= = ))?[ \t]{{0,60}}"
    r"(?P<sign>:=|=>|[!=]==?|\?=|:-(?=\S)|:(?!:|//)|=|：|＝|<-)(?:\*\*(?= ))?[ \t]{0,60}"
)
_STARTS_LINE = re.compile(r"\s*(?:[-+*#>] ?)*\s*(?:export |set |ENV |ARG |\$env:)?")
_YAML_PROPERTIES = re.compile(r"(?:(?:&[a-z][\w-]{0,40}|!!\w{1,10})(?: +|(?=\r?\n)))*")
_OPENS_BLOCK = re.compile(r"(?P<scalar>[|>][+\d-]{0,2}|<<-?~?[A-Z]{2,20})?[ \t]{0,60}\r?\n")
_BLOCK_LINE = re.compile(
    r"(?P<indent>[ \t]*)(?P<item>- +)?(?P<key>[\w.-]{1,80}:(?: +|$))?(?P<rest>.*)\n?", re.M
)
_OPENS_LIST = re.compile(r"[\[(]\s{0,80}")
_PASSPHRASE = re.compile(r"[^\W_]{1,20}(?: [^\W_]{1,20}){1,23}[!.]?")
_FOLLOWED_AS_CODE = re.compile(r"[,;]?(?: ?[)}]|(?<=[,;])\r?\n)| (?:or|if|and|as|[+?|]|\|\||\?\?) ")
# A literal later in the statement: a default, the new side of a change, or the argument of a wrapper.
_LATER_LITERAL = re.compile(
    rf"(?:[^\n;,=]{{0,80}}?(?:\|\||\?\?|\?:| or| ->|\bdefault ?[=:]"
    rf"|(?:env|get|fetch)\({_Q}[\w.]+{_Q},|unwrap_or\()"
    rf"|(?:new )?(?:Secret\w*|Some|String(?:::from)?|\[\]byte|Buffer\.from|ptr|aws\.String)\()"
    rf" ?{_OPENS_STRING}"
)
_FALLBACK = re.compile(rf"(?:{_Q}[\])])? (?:\|\||\?\?|\?:|or) {_OPENS_STRING}")
_CALL = re.compile(
    rf"(?:(?:{_Q}\]?){{1,2}}\)+\s*\.(?:fill|type|send_?[kK]eys|setValue|value ?=))?[( ]{_OPENS_STRING}"
)
_NEXT_ARGUMENT = re.compile(rf"(?:{_Q}\]?){{1,2}},\s{{0,40}}(?:default(?:Value)?[=:] ?)?{_OPENS_STRING}")
_FIRST_ARGUMENT = re.compile(rf"""(?:(?P<callee>\w*)\(|\[)\s*b?{_Q}(?:[^"'\s,]*|\w*\[\w+={_Q})\Z""")
_SETS = re.compile(r"(?i:env|default|define|set|put|fill|type|header|property|fetch|config|add)")
_NAMES_A_FIELD = re.compile(
    r"(?i:(?:name|key|id|type|selector|label|field|element|locator|placeholder|variable|header|target)"
    rf"(?:{_Q})?(?:\s*[:=>]\s*| )|secrets? (?:set|create) )[^\n,;<>]{{0,40}}\Z"
)
_VALUE_FIELD = r"(?i:\w*value|text|default|content|--body|--secret-string)"
_PAIRED_VALUE = re.compile(
    rf"(?:(?!\n ?\n|\n\s*- |\b(?i:name|key)(?:{_Q})? ?[:=])[^}}>]){{0,200}}?[\s,{{\"']-{{0,2}}{_VALUE_FIELD}"
    rf"(?:(?:{_Q})?[ \t]*[:=]|(?<=-value)|(?<=-body)|(?<=-string))[ \t]*"
    rf"|{_Q}\r?\n\r?\n(?=.{{1,400}}\r?\n--)"  # a part of a form
)
_CHANGED_VALUE = re.compile(
    rf" -> |,?\r?\n[+ ]\s{{0,80}}(?:{_Q})?value(?:{_Q})? ?[:=] "
)  # in a plan or a diff
_VALUE_BEFORE = re.compile(rf"\b{_VALUE_FIELD}(?:{_Q})?[:=] ?{_OPENS_STRING}(?=[^{{}}<>]*\Z)")
_ELEMENT_TEXT = re.compile(
    rf"(?:(?:{_Q})?(?: [^<>\n]{{0,120}})?(?<!/)>|</\w+>\s{{0,80}}<(?:value|string|td|dd)>)\s{{0,80}}"
    r"(?:<value>|<!\[CDATA\[)?(?P<text>[^<\s][^<\n]{0,4000}?)(?:\]\]>)?\s{0,80}</"
)
_ALONE_ON_LINE = re.compile(r"(?:[ \t]{2,80}|\t|,| ?\| ?)(?=\S{1,400}[ |]{0,80}\r?$)", re.M)
_MAX_MANIFEST_LENGTH = 30_000
_NEXT_MANIFEST = re.compile(r"\n---|\bapiVersion:|\n {0,2}kind:")
_MANIFEST_DATA = re.compile(r"^( *)(?:data|stringData):\r?\n(?P<entries>(?:\1 +.*\n?)+)", re.M)
_MANIFEST_ENTRY = re.compile(r"^ +([\w.-]+): +", re.M)
_NEAR_A_LOGIN = re.compile(r"(?i:user|login|account|mail)")


def _read(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    if not (mention := mention_at(text, start, end)):
        return
    if mention.name.lower() == "pass" and text.startswith(":", mention.end):  # a test runner's verdict
        is_yaml_key = mention.name == "pass" and mention.before.isspace()
        if not text.startswith(": ", mention.end) or not (
            is_yaml_key or _NEAR_A_LOGIN.search(text, max(0, mention.start - 60), mention.start)
        ):
            return
    if operator := _OPERATOR.match(text, mention.end):
        yield from _assigned(mention, operator)
    else:
        for place in (tables.column, _argument, _paired, _spaced, prose.in_sentence):
            if found := list(place(mention)):
                yield from found
                break
    yield skip_over(mention.start, mention.end)


def _assigned(mention: Mention, operator: re.Match[str]) -> Iterator[SensitiveValue]:
    """`name = value`, `name: value` and their like."""
    text = mention.text
    if mention.before.endswith("/") and mention.category == "secret":  # the end of a path
        mention = mention._replace(category="maybe_secret")
    properties = _YAML_PROPERTIES.match(text, operator.end())
    position = properties.end() if properties else operator.end()
    if block := _OPENS_BLOCK.match(text, position):
        yield from _block(mention, block.end(), is_scalar=bool(block["scalar"]))
        return
    if (opening := _OPENS_LIST.match(text, position)) and (
        items := literals.quoted_items(text, opening.end())
    ):
        for item in items:
            yield from mention.values(item)
        return
    if quoted := literals.quoted_at(text, position):
        # In `input("Password: ") + "!"` the quote closes a string instead of opening one.
        closes = re.match(r"[),;:\]}]+(?:[\s\"']|\Z)|\s", text[quoted.start : quoted.end][:40])
        if not closes or re.search("[\"']", operator[0]):
            yield from mention.values(quoted)
        position = quoted.after
    elif found := list(_unquoted(mention, position, operator)):
        yield from found
        return
    if (later := _LATER_LITERAL.match(text, position)) and (quoted := literals.quoted_at(text, later.end())):
        yield from mention.values(quoted)


def _unquoted(mention: Mention, position: int, operator: re.Match[str]) -> Iterator[SensitiveValue]:
    text, sign = mention.text, operator["sign"]
    if mention.category in looks.FORMATS:
        yield from prose.in_sentence(mention)
        return
    if sign in ("==", "===", "!=", "!=="):
        return
    if mention.category == "cookie":
        yield from mention.values(literals.line_at(text, position, 8192))
        return
    if mention.category not in names.SECRETS:
        yield from prose.name_or_address(mention, position)
        return
    starts_line = _STARTS_LINE.fullmatch(mention.before) is not None
    scheme = literals.SCHEME.match(text, position)
    is_setting = starts_line and (operator[0] != "=" or mention.name.isupper())
    word = literals.word_at(text, scheme.end() if scheme else position, whole=is_setting)
    if is_setting and text[word.end - 1] in ",;":
        word = literals.word_at(text, word.start)
    value = text[word.start : word.end]
    line = literals.line_at(text, position, 300)
    phrase = text[line.start : line.end]
    if mention.category == "secret" and not scheme and " " in phrase and _PASSPHRASE.fullmatch(phrase):
        words = phrase.lower().split()
        if (
            is_setting
            and len(words) > 2
            and EVERYDAY.isdisjoint(words)
            and not looks.is_like_a_password(value)
        ):
            if sign != ":" or phrase.islower():
                yield from mention.values(line)
            return
        if value.isalpha() and sign == ":":  # a sentence goes on
            yield from prose.in_sentence(mention)
            return
    is_followed = _FOLLOWED_AS_CODE.match(text, word.end) is not None
    in_code = (
        is_followed
        or " =" in operator[0]
        or text.startswith((", ", "; "), word.end)
        or text[word.end : word.end + 2] in (",", ";")
    )
    is_variable = is_followed and re.fullmatch(r"[a-z]+|[A-Z][a-z]+", value)
    is_cut_short = text.startswith("\0", word.end) or (value.startswith("!") and value[1:].isalpha())
    if len(value) >= 3 and not (is_variable or is_cut_short or looks.is_code(value, in_code=in_code)):
        yield from mention.values(word._replace(start=position))


def _block(mention: Mention, position: int, *, is_scalar: bool) -> Iterator[SensitiveValue]:
    """The lines below a YAML key: a block of text, a list, or a mapping."""
    text, indent = mention.text, len(mention.before)
    below: list[re.Match[str]] = []
    while (line := _BLOCK_LINE.match(text, position, position + 4000)) and line[0].strip():
        if len(line["indent"]) + bool(line["item"]) <= indent and (below or is_scalar or line["key"]):
            break
        below.append(line)
        position = line.end()
        if len(below) == 40 and not is_scalar:
            break
    if is_scalar and below:
        end = below[-1].start() + len(below[-1][0].rstrip())
        yield from mention.values(Literal(below[0].end("indent"), end, end))
        yield skip_over(mention.start, end)
        return
    for line in below:
        key, start = (line["key"] or "").rstrip(": "), line.start("rest")
        literal = literals.quoted_at(text, start) or literals.line_at(text, start, 4000)
        is_code = not literal.quoted and looks.is_code(text[literal.start : literal.end], in_code=False)
        if not (names.is_about(key) or is_code):
            is_certain = key == "value" or (line["item"] and not key)
            yield from mention.values(literal, None if is_certain else names.less_certain(mention.category))


def _argument(mention: Mention) -> Iterator[SensitiveValue]:
    """`getenv("NAME", "value")`, `setName("value")`, `("name", "value")` and `env.NAME || "value"`."""
    text, category = mention.text, mention.category
    if lead := _NEXT_ARGUMENT.match(text, mention.end):
        if not (first := _FIRST_ARGUMENT.search(mention.before[-80:])):
            return
        # Without a call that sets something, the two may as well be a list of field names.
        callee = first["callee"] or ""
        is_set = _SETS.search(callee) or (callee == "get" and category in names.SECRETS)
        category = category if is_set else names.less_certain(category)
    elif lead := _CALL.match(text, mention.end):
        if lead[0] == " ":
            return
        is_setter = len(lead[0]) > 1 or mention.name.rpartition(".")[2].startswith(("set", "Set", "with"))
        category = category if is_setter else names.less_certain(category)
    elif not (lead := _FALLBACK.match(text, mention.end)):
        return
    if quoted := literals.quoted_at(text, lead.end()):
        yield from mention.values(quoted, category)


def _paired(mention: Mention) -> Iterator[SensitiveValue]:
    """An element's text, or the `value` of something whose `name` this is."""
    text, is_field = mention.text, _NAMES_A_FIELD.search(mention.before[-70:])
    in_tag = re.search(r"<(?:\w+:)?\Z|<(?:key|t[dh]|dt)>\Z", mention.before[-20:])
    if (is_field or in_tag) and (element := _ELEMENT_TEXT.match(text, mention.end)):
        yield from mention.values(Literal(*element.span("text"), element.end()))
    elif is_field and (lead := _PAIRED_VALUE.match(text, mention.end)):
        literal = literals.literal_at(text, lead.end())
        if not literal.quoted and mention.category not in names.SECRETS:
            literal = literals.line_at(text, lead.end(), 200)
        if literal.quoted or not looks.is_code(text[literal.start : literal.end], in_code=False):
            yield from mention.values(literal)
        if changed := _CHANGED_VALUE.match(text, literal.after):
            yield from mention.values(literals.literal_at(text, changed.end()))
    elif is_field and (lead := _VALUE_BEFORE.search(mention.before)):
        yield from mention.values(literals.literal_at(text, mention.start - len(mention.before) + lead.end()))


def _spaced(mention: Mention) -> Iterator[SensitiveValue]:
    """`--name value`, and a line or a table's row that has only the name and the value."""
    text = mention.text
    is_flag = re.search(r"(?<![\w-])--?\Z", mention.before[-4:]) and text.startswith(" ", mention.end)
    is_netrc = mention.name == "password" and re.search(r"\blogin \S+\s+\Z", mention.before)
    if (is_flag or is_netrc) and not text.startswith(" -", mention.end):
        literal = literals.literal_at(text, mention.end + 1)
        value = text[literal.start : literal.end]
        is_metavariable = value.isupper() and value.replace("_", "").isalpha()
        is_word = value.lower() in EVERYDAY or (value.isalpha() and names.is_about(value))
        if literal.quoted or not (is_metavariable or is_word):
            yield from mention.values(literal)
    elif not mention.before.strip(" \t|*") and (gap := _ALONE_ON_LINE.match(text, mention.end)):
        literal = literals.quoted_at(text, gap.end()) or literals.word_at(text, gap.end(), whole=True)
        yield from mention.values(literal, names.less_certain(mention.category))


def _secret_manifest(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """The data of a Kubernetes Secret in YAML, whatever its keys are. It may stand before the `kind`."""
    earliest = max(0, start - _MAX_MANIFEST_LENGTH)
    first = max(
        earliest, *(text.rfind(mark, earliest, start - 1) for mark in ("apiVersion:", "kind:", "\n---"))
    )
    following = _NEXT_MANIFEST.search(text, end, end + _MAX_MANIFEST_LENGTH)
    last = following.start() if following else end + _MAX_MANIFEST_LENGTH
    for data in _MANIFEST_DATA.finditer(text, first, last):
        for entry in _MANIFEST_ENTRY.finditer(text, *data.span("entries")):
            mention = Mention(text, *entry.span(1), entry[1], "secret", "")
            if not entry[1].endswith(".crt"):
                yield from mention.values(
                    literals.quoted_at(text, entry.end()) or literals.word_at(text, entry.end(), whole=True)
                )
    yield skip_over(start, last)


RULES = (
    StructureRule(names.NAME, _read),
    StructureRule(rf"kind(?:{QUOTE})?: ?(?:{QUOTE})?Secret\b", _secret_manifest),
)
