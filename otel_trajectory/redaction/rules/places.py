"""Finds the value that belongs to a sensitive name, by where it stands in code, configuration or markup."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import assignments, base, literals, names, prose, tables
from otel_trajectory.redaction.rules.base import SensitiveValue, StructureRule, skip_over
from otel_trajectory.redaction.rules.literals import OPENS_STRING, QUOTE, Literal
from otel_trajectory.redaction.rules.mentions import NameInText, mention_at
from otel_trajectory.redaction.rules.vocabulary import EVERYDAY, IN_A_PERSON

_CLOSED = rf"\]?(?:{QUOTE}\]?){{1,2}}"
_NEXT_ARGUMENT = re.compile(
    rf"{_CLOSED},(?:\s{{0,40}}|[^()\n]{{0,80}}\b(?P<default>default\w*) ?[=:] ?){OPENS_STRING}"
)
_FIRST_ARGUMENT = re.compile(rf"""(?:(?P<callee>\w*)\(|\[)\s*b?{QUOTE}(?:[^"'\s,]*|\w*\[\w+={QUOTE})\Z""")
_SETS = re.compile(r"(?i:env|default|define|set|put|fill|type|header|property|fetch|config|add)")
_CALL = re.compile(rf"(?:{_CLOSED}\)+\s{{0,40}}\.(?:fill|type|send_?[kK]eys|setValue))?\({OPENS_STRING}")
_OR_ELSE = r"\.(?:unwrap_or|[oO]r_?[eE]lse|getOrElse)\w*\((?:\|\w*\| )?"
_FALLBACK = re.compile(rf"(?:{QUOTE}[\])])?(?: (?:\|\||\?\?|\?:|or|\{{) |{_OR_ELSE}){OPENS_STRING}")

_NAMES_A_FIELD = re.compile(
    r"(?i:(?:name|key|id|type|selector|label|field|element|locator|placeholder|variable|header|target)"
    rf"(?:{QUOTE})?(?:\s*[:=>]\s*| )|secrets? (?:set|create) )[^\n,;<>]{{0,40}}\Z"
)
_VALUE_FIELD = r"(?i:\w*value|text|default|content|--body|--secret-string)"
_VALUE_AFTER = re.compile(
    rf"(?:(?!\n ?\n|\n\s{{0,80}}- |\b(?i:name|key)(?:{QUOTE})? ?[:=])[^}}>]){{0,200}}?[\s,{{\"']-{{0,2}}"
    rf"{_VALUE_FIELD}(?:(?:{QUOTE})?[ \t]*[:=]|(?<=-value)|(?<=-body)|(?<=-string))[ \t]*"
    rf"|{QUOTE}\r?\n\r?\n(?=.{{1,400}}\r?\n--)"  # a part of a form
)
_IN_A_RESOURCE = re.compile(
    r'" "[\w-]{1,80}" \{[^{}]{0,400}?\n\s{1,20}(?:value|secret_string|secret_data) += '
)
_VALUE_BEFORE = re.compile(
    rf"\b{_VALUE_FIELD}(?:{QUOTE})?[:=] ?{OPENS_STRING}(?=[^{{}}<>\n]*\Z)|- value: (?=.*\n +name: \Z)"
)
# The new side of a Terraform plan or of a diff.
_CHANGED_VALUE = re.compile(rf" -> |,?\r?\n[+ ]\s{{0,80}}(?:{QUOTE})?value(?:{QUOTE})? ?[:=] ")
_OPENS_TAG = re.compile(r"<(?:\w+:)?\Z|<(?:key|t[dh]|dt)>\Z")
_ELEMENT_TEXT = re.compile(
    rf"(?:(?:{QUOTE})?(?: [^<>\n]{{0,120}})?(?<!/)>|</\w+>\s{{0,80}}<(?:value|string|td|dd)>)\s{{0,80}}"
    r"(?:<value>|(?P<raw><!\[CDATA\[))?(?P<text>(?(raw).{1,400}?|[^<\s][^<\n]{0,4000}?))(?(raw)\]\]>)\s{0,80}</"
)
_LAST_CELL = re.compile(
    r"(?m)(?: {0,80}\| {0,80}|[ \t]{2,80}|\t|,| (?=\S{0,40}\d))(?=\S{1,400}[ |]{0,80}\r?$)"
)

_NEAR_A_LOGIN = re.compile(r"(?i:user|login|account|mail)")
_PLAIN_FIELD = re.compile(rf"(?im)(?:^[ *-]*|[\"'(]|, )({'|'.join(IN_A_PERSON)})\b")
_MAX_RECORD_LENGTH = 200

_MAX_MANIFEST_LENGTH = 30_000
_NEXT_MANIFEST = re.compile(r"\n---|\bapiVersion:|\n {0,2}kind:")
_MANIFEST_DATA = re.compile(r"(?m)^( *)(?:data|stringData):\r?\n(?P<entries>(?:\1 +.*\n?)+)")
_MANIFEST_ENTRY = re.compile(r"(?m)^ +([\w.-]+)(?<!\.crt): +")


def _named(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    if not (mention := mention_at(text, start, end)) or _is_verdict(mention):
        return
    if operator := assignments.OPERATOR.match(text, mention.end):
        yield from (found := list(assignments.assigned(mention, operator)))
        if found and mention.category in names.OF_A_PERSON:
            yield from _rest_of_person(mention)
    else:
        places = (tables.column, _argument, _paired, _spaced, prose.in_sentence)
        yield from next(filter(None, (list(place(mention)) for place in places)), [])
    yield skip_over(mention.start, mention.end)


def _is_verdict(mention: NameInText) -> bool:
    """Whether it is a test runner's `PASS:`, and not a key in YAML or the label beside a user's name."""
    text = mention.text
    if mention.name.lower() != "pass" or not text.startswith(":", mention.end):
        return False
    is_key = mention.before.isspace() or _NEAR_A_LOGIN.search(text, max(0, mention.start - 60), mention.start)
    return mention.name == "PASS" or not (is_key and text.startswith(": ", mention.end))


def _rest_of_person(mention: NameInText) -> Iterator[SensitiveValue]:
    """A plain `name` or `address` near a field that only a person has."""
    text, first = mention.text, max(0, mention.start - _MAX_RECORD_LENGTH)
    for field in _PLAIN_FIELD.finditer(text, first, mention.end + _MAX_RECORD_LENGTH):
        if operator := assignments.OPERATOR.match(text, field.end()):
            plain = NameInText(text, *field.span(1), field[1], IN_A_PERSON[field[1].casefold()], field[0])
            yield from assignments.assigned(plain, operator)


def _argument(mention: NameInText) -> Iterator[SensitiveValue]:
    """`getenv("NAME", "value")`, `setName("value")`, `("name", "value")` and `env.NAME || "value"`."""
    text, is_certain = mention.text, True
    if lead := _NEXT_ARGUMENT.match(text, mention.end):
        if not (first := _FIRST_ARGUMENT.search(mention.before[-80:])):
            return
        # Without a call that sets something, the two may as well be a list of field names.
        callee = first["callee"] or ""
        is_certain = bool(_SETS.search(callee)) or (callee == "get" and mention.category in names.SECRETS)
    elif lead := _CALL.match(text, mention.end):
        is_certain = len(lead[0]) > 1 or mention.name.rpartition(".")[2].startswith(("set", "Set", "with"))
    elif not (lead := _FALLBACK.match(text, mention.end)):
        return
    if quoted := literals.quoted_at(text, lead.end()):
        yield from mention.values(quoted, is_certain=is_certain)


def _paired(mention: NameInText) -> Iterator[SensitiveValue]:
    """An element's text, or the `value` of something whose `name` this is."""
    text, is_field = mention.text, _NAMES_A_FIELD.search(mention.before[-70:])
    after, is_in_tag = mention.end, is_field or _OPENS_TAG.search(mention.before[-20:])
    if is_in_tag and (element := _ELEMENT_TEXT.match(text, after)):
        yield from mention.values(Literal(*element.span("text"), element.end()))
    elif lead := (is_field and _VALUE_AFTER.match(text, after)) or _IN_A_RESOURCE.match(text, after):
        literal = literals.literal_at(text, lead.end())
        if not literal.quoted and mention.category not in names.SECRETS:
            literal = literals.line_at(text, lead.end(), 200)
        if not mention.is_code(literal):
            yield from mention.values(literal)
        if changed := _CHANGED_VALUE.match(text, literal.after):
            yield from mention.values(literals.literal_at(text, changed.end()))
    elif is_field and (lead := _VALUE_BEFORE.search(text, max(0, mention.start - 200), mention.start)):
        yield from mention.values(literals.literal_at(text, lead.end()))


def _spaced(mention: NameInText) -> Iterator[SensitiveValue]:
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
    elif not mention.before.strip(" \t|*") and (gap := _LAST_CELL.match(text, mention.end)):
        literal = literals.quoted_at(text, gap.end()) or literals.word_at(text, gap.end(), whole=True)
        value = text[literal.start : literal.end]
        # A short word may be the next heading, or the type of a column.
        is_data = len(value) >= 10 if mention.category in names.SECRETS else value.istitle()
        if not mention.is_code(literal):
            yield from mention.values(literal, is_certain=is_data and gap[0] != ",")


def _secret_manifest(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """The data of a Kubernetes Secret in YAML, whatever its keys are. It may stand before the `kind`."""
    earliest = max(0, start - _MAX_MANIFEST_LENGTH)
    openings = [text.rfind(mark, earliest, start - 1) for mark in ("apiVersion:", "kind:", "\n---")]
    following = _NEXT_MANIFEST.search(text, end, end + _MAX_MANIFEST_LENGTH)
    last = following.start() if following else end + _MAX_MANIFEST_LENGTH
    for data in _MANIFEST_DATA.finditer(text, max(earliest, *openings), last):
        for entry in _MANIFEST_ENTRY.finditer(text, *data.span("entries")):
            literal = literals.quoted_at(text, entry.end()) or literals.word_at(text, entry.end(), whole=True)
            yield from NameInText(text, *entry.span(1), entry[1], "secret", "").values(literal)
    yield skip_over(start, last)


RULES = (
    StructureRule(names.NAME, _named),
    StructureRule(rf"kind(?:{base.QUOTE})?: ?(?:{base.QUOTE})?Secret\b", _secret_manifest),
)
