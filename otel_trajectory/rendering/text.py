"""Terminal text: escaped, measured in columns, coloured, wrapped and laid out in tables.

rich measures text that is not ASCII, and is imported only then, to keep start-up short. Its `Table` and
`Text.wrap` are not used, because they take about twenty times as long as the loops here. Stored text
therefore never meets rich's markup, emoji codes or highlighting.
"""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import click

# Controls but for tab and newline, line separators, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_EMOJI_SELECTOR = "\ufe0f"
_GUTTER = "  "
_MIN_COLUMN_WIDTH = 20
_MAX_PROSE_WIDTH = 110

BARS = "▁▂▃▄▅▆▇█"


class Styled(NamedTuple):
    """A table cell with a style, such as `red` or `dim`."""

    text: str
    style: str | None = None


def printable(text: str) -> str:
    """The text with every character that could drive a terminal written as its escape. Lines stay lines."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `printable`, with each stretch of white space as one space."""
    return " ".join(printable(text).split())


def paint(text: str, style: str | None) -> str:
    """The text in a colour, `dim` or `bold`, which `click.echo` removes where there is no terminal."""
    if style is None or not text:
        return text
    if style in ("dim", "bold"):
        return click.style(text, dim=style == "dim" or None, bold=style == "bold" or None)
    return click.style(text, fg=style)


def width(text: str) -> int:
    """The columns that the text takes: two for a wide character, none for a combining one."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _end_of_fit(text: str, start: int, columns: int) -> int:
    """The end of the longest stretch from `start` that fits in `columns`."""
    if text[start : start + columns + 1].isascii():
        return min(len(text), start + columns)
    from rich.cells import get_character_cell_size

    for position in range(start, len(text)):
        # The selector has no width of its own, but can widen the character before it.
        columns -= get_character_cell_size(text[position]) or text[position] == _EMOJI_SELECTOR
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
    """The terminal's width in columns, or `None` if standard output is a file or a pipe."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def reading_width() -> int:
    """The width to wrap prose to."""
    return min(terminal_width() or _MAX_PROSE_WIDTH, _MAX_PROSE_WIDTH)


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
    lines = [[_measured(Styled(header, "dim")) for header in headers]]
    lines += [[_measured(cell) for cell in row] for row in rows]
    widths = dict(enumerate(max(size for _, _, size in column) for column in zip(*lines, strict=True)))
    if available := terminal_width():
        narrowable = [headers.index(name) for name in ([flexible] if isinstance(flexible, str) else flexible)]
        _narrow(widths, available, narrowable, [headers.index(name) for name in optional])
    return "\n".join(
        _GUTTER.join(_padded(*line[at], size, headers[at] in right) for at, size in widths.items()).rstrip()
        for line in lines
    )


def _narrow(widths: dict[int, int], available: int, flexible: list[int], optional: list[int]) -> None:
    def excess(longest: int) -> int:
        taken = sum(min(columns, longest) if at in flexible else columns for at, columns in widths.items())
        return taken + len(_GUTTER) * (len(widths) - 1) - available

    for at in optional:
        if excess(_MIN_COLUMN_WIDTH) > 0:
            del widths[at]
    longest = next((size for size in range(available, _MIN_COLUMN_WIDTH, -1) if excess(size) <= 0), None)
    for at in widths.keys() & flexible:
        widths[at] = min(widths[at], longest or _MIN_COLUMN_WIDTH)


def _measured(cell: str | Styled) -> tuple[str, str | None, int]:
    text, style = (one_line(cell), None) if isinstance(cell, str) else (one_line(cell.text), cell.style)
    return text, style, width(text)


def _padded(text: str, style: str | None, size: int, columns: int, right: bool) -> str:
    if size > columns:
        text = shorten(text, columns)
        size = width(text)
    padding = " " * (columns - size)
    return padding + paint(text, style) if right else paint(text, style) + padding
