"""Text on a terminal: made harmless, measured in columns, wrapped and laid out in tables."""

from __future__ import annotations

import re
import shutil
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import click

# Controls but for tab and newline, line separators, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GUTTER = "  "
_NARROWEST_COLUMN = 20
_WIDEST_PROSE = 110


class Styled(NamedTuple):
    """A table cell in a colour that click knows, or in `dim` or `bold`."""

    text: str
    style: str | None = None


def printable(text: str) -> str:
    """The text with every character that could drive a terminal written as its escape. Lines stay lines."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `printable`, with each stretch of white space as one space."""
    return " ".join(printable(text).split())


def paint(text: str, style: str | None) -> str:
    """The text in a colour, `dim` or `bold`. `click.echo` leaves it out where there is no terminal."""
    if style is None or not text:
        return text
    if style in ("dim", "bold"):
        return click.style(text, dim=style == "dim" or None, bold=style == "bold" or None)
    return click.style(text, fg=style)


def width(text: str) -> int:
    """How many columns the text takes: two for a wide character, none for a combining one."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _end_of_fit(text: str, start: int, columns: int) -> int:
    """Where the longest stretch from `start` that fits in `columns` ends."""
    if text[start : start + columns + 1].isascii():
        return min(len(text), start + columns)
    for position in range(start, len(text)):
        columns -= _character_width(text[position])
        if columns < 0:
            return position
    return len(text)


def shorten(text: str, columns: int) -> str:
    """The text, or as much of it as fits and an ellipsis."""
    if _end_of_fit(text, 0, columns) == len(text):
        return text
    return text[: _end_of_fit(text, 0, columns - 1)].rstrip() + "…"


def wrap(text: str, columns: int) -> Iterator[str]:
    """Printable lines of at most `columns`, broken at spaces where there are any."""
    columns = max(columns, 2)
    for line in printable(text).expandtabs(4).split("\n"):
        start = 0
        while (end := _end_of_fit(line, start, columns)) < len(line):
            space = line.rfind(" ", start + 1, end + 1)
            yield line[start : end if space < 0 else space].rstrip()
            start = end if space < 0 else space + 1
        if start < len(line) or not line:
            yield line[start:].rstrip()


def terminal_width() -> int | None:
    """The columns of the terminal that results go to, or `None` if they go to a file or a pipe."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def reading_width() -> int:
    """The columns to wrap prose to."""
    return min(terminal_width() or _WIDEST_PROSE, _WIDEST_PROSE)


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str | Styled]],
    *,
    right: Collection[str] = (),
    flexible: str | Collection[str] = (),
    optional: Sequence[str] = (),
) -> str:
    """Aligned columns. Cells may hold stored text, as each goes through `one_line`.

    `right` names the columns of numbers. To fit a terminal, the `flexible` columns are cut short, and if
    that is not enough the `optional` ones are left out, in their order.
    """
    lines = [[Styled(one_line(header), "dim") for header in headers]]
    lines += [[_cleaned(cell) for cell in row] for row in rows]
    widths = dict(enumerate(max(width(cell.text) for cell in column) for column in zip(*lines, strict=True)))
    if available := terminal_width():
        yielding = [headers.index(name) for name in ([flexible] if isinstance(flexible, str) else flexible)]
        _fit(widths, available, yielding, [headers.index(name) for name in optional])
    return "\n".join(
        _GUTTER.join(
            _fitted(line[at], columns, headers[at] in right) for at, columns in widths.items()
        ).rstrip()
        for line in lines
    )


def _fit(widths: dict[int, int], available: int, flexible: list[int], optional: list[int]) -> None:
    def excess(longest: int) -> int:
        taken = sum(min(columns, longest) if at in flexible else columns for at, columns in widths.items())
        return taken + len(_GUTTER) * (len(widths) - 1) - available

    for at in optional:
        if excess(_NARROWEST_COLUMN) > 0:
            del widths[at]
    longest = next((size for size in range(available, _NARROWEST_COLUMN, -1) if excess(size) <= 0), None)
    for at in widths.keys() & flexible:
        widths[at] = min(widths[at], longest or _NARROWEST_COLUMN)


def _cleaned(cell: str | Styled) -> Styled:
    return Styled(one_line(cell)) if isinstance(cell, str) else Styled(one_line(cell.text), cell.style)


def _fitted(cell: Styled, columns: int, right: bool) -> str:
    text = shorten(cell.text, columns)
    padding = " " * (columns - width(text))
    return padding + paint(text, cell.style) if right else paint(text, cell.style) + padding
