"""Finds the values in a sensitive column: of a Markdown, HTML, psql or CSV table, and of an `INSERT`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from itertools import pairwise

from otel_trajectory.redaction.rules import looks, names
from otel_trajectory.redaction.rules.base import SensitiveValue, skip_over
from otel_trajectory.redaction.rules.literals import Literal
from otel_trajectory.redaction.rules.mentions import NameInText

_MAX_HEADER_LENGTH = 1000
_DELIMITERS = (r"[|│]", r"\t", ",", ";", " {2,}")
_HEADING = re.compile(r"[^\W\d][\w .#/()'’-]{0,40}|#|")
_HEADER_LINE = re.compile(r"[^=:{}<>\[\]]*")
_RULE_LINE = re.compile(r"[-+=|:\s─-╿]*")
_LINE = re.compile(r".*\n?")
_FRAME_HEADER = re.compile(r" (?: ++\w++)++\r?")
_FRAME_ROW = re.compile(r"\d++ .*+\n?")
_FRAME_WORD = re.compile(r"\S+")
_COLUMN_LIST = re.compile(r"([\w\s,`\"\[\]]{0,1000})\)\s*(VALUES\s*|FROM stdin;\n)", re.IGNORECASE)
_HTML_HEADINGS = re.compile(r"</th>(?:\s*+<th[^<>]*+>[^<]*+</th>){0,50}+\s*+</tr>")
_HTML_ROW = re.compile(
    r"(?:\s*+</?t(?:head|body)[^<>]*+>)*+\s*+<tr[^<>]*+>(?:\s*+<td[^<>]*+>[^<]*+</td>)++\s*+</tr>"
)
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*+>([^<]*+)")
_SQL_TOKEN = re.compile(r"\s*(?:N?'((?:[^'\\]|''|\\.)*+)'|\"([^\"]*+)\"|([(),])|([^\s(),;'\"]++))")


def column(mention: NameInText) -> Iterator[SensitiveValue]:
    """If the name is a column's heading, the values of all the sensitive columns of its table."""
    text = mention.text
    earliest = max(0, mention.start - _MAX_HEADER_LENGTH)
    rest = _COLUMN_LIST.match(text, mention.end)
    if rest and (opening := text.rfind("(", earliest, mention.start)) > 0:
        headings = text[opening + 1 : rest.end(1)].split(",")
        rows = (
            _rows(text, rest.end(), r"\t", len(headings)) if ";" in rest[2] else _sql_rows(text, rest.end())
        )
        yield from _cells(mention, headings, rows, rest.end())
        return
    if (row := _HTML_HEADINGS.match(text, mention.end)) and (
        opening := text.rfind("<tr", earliest, mention.start)
    ) >= 0:
        headings = _HTML_CELL.findall(text, opening, row.end())
        yield from _cells(mention, headings, _html_rows(text, row.end()), row.end())
        return
    start, end = text.rfind("\n", earliest, mention.start) + 1, text.find("\n", mention.end, earliest + 2000)
    if end < 0 or start < earliest:
        return
    if not _HEADER_LINE.fullmatch(text, start, end):
        return
    if _FRAME_HEADER.fullmatch(text, start, end):
        words = list(_FRAME_WORD.finditer(text[start:end]))
        rows = _frame_rows(text, end + 1, [word.end() for word in words])
        if found := list(_cells(mention, [word[0] for word in words], rows, end)):
            yield from found
            return
    for delimiter in _DELIMITERS:
        if not re.search(delimiter, text[start:end].strip()):
            continue
        cells = _split(text, start, end, delimiter)
        headings = [text[cell.start : cell.end] for cell in cells]
        is_named = any(mention.name in heading and len(heading.split()) <= 4 for heading in headings)
        if sum(map(bool, headings)) > 1 and is_named and all(map(_HEADING.fullmatch, headings)):
            if _is_header(text, start, end, delimiter, headings):
                yield from _cells(mention, headings, _rows(text, end + 1, delimiter, len(cells)), end)
            return


def _is_header(text: str, start: int, end: int, delimiter: str, headings: list[str]) -> bool:
    """Whether a line of words heads a table, rather than being a row of one or a line of code."""
    if any(
        map(looks.is_like_a_password, (heading for heading in headings if not names.category_of(heading)))
    ):
        return False
    below = text[end + 1 : end + 200].partition("\n")[0]
    if below.strip() and _RULE_LINE.fullmatch(below):
        return True
    above = text[max(0, start - _MAX_HEADER_LENGTH) : max(0, start - 1)].rpartition("\n")[2]
    is_first = len(_split(above, 0, len(above), delimiter)) != len(headings)
    if delimiter in ",;":
        return is_first and not text.startswith(("  ", "\t"), start) and bool(headings[-1])
    return is_first and (delimiter != " {2,}" or len(headings) > 2 or text[start:end].isupper())


def _cells(
    mention: NameInText, headings: list[str], rows: Iterator[list[Literal]], header_end: int
) -> Iterator[SensitiveValue]:
    headings = [heading.strip(' \n`"[]') for heading in headings]
    columns = [
        (index, mention._replace(name=headings[index], category=category))
        for index, category in enumerate(names.categories_of(headings))
        if category
    ]
    has_rows = False
    for row in rows if columns else ():
        has_rows = True
        for index, heading in columns if len(row) == len(headings) else ():
            yield from heading.values(row[index]._replace(quoted=True))
    if has_rows:
        yield skip_over(mention.start, header_end)


def _rows(text: str, position: int, delimiter: str, width: int) -> Iterator[list[Literal]]:
    is_first = True
    while (line := _LINE.match(text, position)) and line[0].strip():
        position = line.end()
        if _RULE_LINE.fullmatch(line[0]):
            if is_first:
                continue
            return
        is_first = False
        if (
            len(row := _split(text, line.start(), line.start() + len(line[0].rstrip("\r\n")), delimiter))
            != width
        ):
            return
        yield row


def _split(text: str, start: int, end: int, delimiter: str) -> list[Literal]:
    """The cells of a line, without their padding and quotes."""
    cells = []
    if delimiter == " {2,}":
        line = text[start:end]
        start, end = end - len(line.lstrip()), start + len(line.rstrip())
    while cell := _cell_pattern(delimiter).match(text, start, end):
        first, written = cell.start(1), cell[1]
        value = written.strip()
        first += len(written) - len(written.lstrip())
        if wrapped := re.fullmatch(r"(\*\*|[\"`])(.*)\1", value):
            first, value = first + wrapped.start(2), wrapped[2]
        cells.append(Literal(first, first + len(value), cell.end()))
        if not cell[2]:
            break
        start = cell.end()
    return cells


@functools.cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf'( ?"(?:[^"]|"")*+"(?={delimiter}|\Z)|(?:(?!{delimiter}).)*+)({delimiter})?')


def _frame_rows(text: str, position: int, edges: list[int]) -> Iterator[list[Literal]]:
    """The rows of a data frame as pandas prints it: an index, and cells that end where their headings do."""
    while line := _FRAME_ROW.match(text, position):
        ends = [word.end() for word in _FRAME_WORD.finditer(text, *line.span())]
        if len(ends) != len(edges) + 1:  # some cell has a space in it
            if ends[-1] - position != edges[-1]:
                return
            ends = [ends[0], *(position + edge for edge in edges)]
        yield [Literal(last - len(text[first:last].lstrip()), last, last) for first, last in pairwise(ends)]
        position = line.end()


def _html_rows(text: str, position: int) -> Iterator[list[Literal]]:
    while row := _HTML_ROW.match(text, position):
        position = row.end()
        yield [Literal(*cell.span(1), position) for cell in _HTML_CELL.finditer(text, *row.span())]


def _sql_rows(text: str, position: int) -> Iterator[list[Literal]]:
    """Each row after `VALUES`. A cell is its first string, or else a number, or else empty."""
    depth, row = 0, [Literal(position, position, position)]
    while token := _SQL_TOKEN.match(text, position):
        position, sign = token.end(), token[3]
        empty = Literal(position, position, position)
        if sign == "(":
            depth += 1
            row = [empty] if depth == 1 else row
        elif sign == ")":
            depth -= 1
            if depth == 0:
                yield row
        elif sign == ",":
            row = [*row, empty] if depth == 1 and len(row) < 200 else row
        elif depth <= 0 or (token[4] or "").upper() == "VALUES":
            return
        elif row[-1].start == row[-1].end and (token[4] is None or token[4].isdigit()):
            row[-1] = Literal(*token.span(token.lastindex or 0), position)
