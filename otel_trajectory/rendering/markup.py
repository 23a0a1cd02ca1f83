"""Stored values as HTML. Whatever they hold, they add no link, image, script or style to a page."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from otel_trajectory.model.json_values import parsed, to_text
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.rendering.changes import changed_stretches
from otel_trajectory.rendering.text import printable
from otel_trajectory.rendering.values import is_program_output, rows_of

# Rough, but on the low side: a value that is folded must really be taller than its fold.
_MAX_UNFOLDED_LINES = 10
_PROSE_LINE_LENGTH = 130
_DATA_LINE_LENGTH = 60
_INLINE_JSON_LENGTH = 48
_CHANGE_CONTEXT = 120
_MAX_MARKDOWN_LENGTH = 50_000  # the parser takes some milliseconds for each thousand characters
_MARKDOWN = re.compile(
    r"\*\*\S|`|\]\(|\|\s*:?--|(?<![\w*])\*\w[^*\n]*\*|^ *(?:#{1,6}|[-*>]|\d+\.) ", re.MULTILINE
)


class HtmlValue(NamedTuple):
    """A rendered value. A `long` one is shown folded. `left_out` counts the characters past the limit.

    `source` is the text as written, if `html` was made from it as Markdown.
    """

    html: Markup
    long: bool
    left_out: int
    source: Markup | None = None


def text_html(text: str) -> Markup:
    """The text escaped, with its pseudonyms marked. Escaping alters none of a pseudonym's characters."""
    return Markup(PSEUDONYM.sub(_marked, str(escape(printable(text)))))


def _marked(pseudonym: re.Match[str]) -> str:
    return f'<mark title="Redacted. Equal values have equal pseudonyms.">{pseudonym[0]}</mark>'


def value_html(value: Any, limit: int | None = None, *, markdown: bool = False) -> HtmlValue:
    """An object as rows of names and values, an array as an item a row, and anything else as text."""
    value = parsed(value)
    writer = _ValueWriter(limit, _PROSE_LINE_LENGTH if isinstance(value, str) else _DATA_LINE_LENGTH)
    html = Markup(writer.html(value, 0))
    shown = HtmlValue(html, writer.lines > _MAX_UNFOLDED_LINES, writer.left_out)
    if markdown and isinstance(value, str) and _is_markdown(text := value[:limit]):
        long = writer.lines - text.count("\n\n") > 2 * _MAX_UNFOLDED_LINES  # an answer is there to be read
        return HtmlValue(Markup(_markdown().render(printable(text))), long, writer.left_out, html)
    return shown


def changes_html(old: str, new: str, limit: int | None = None) -> list[HtmlValue]:
    """Both texts with their changed words marked, and long stretches that they share left out."""
    sides = []
    for tag, stretches in zip(
        ("del", "ins"), changed_stretches(old, new, _CHANGE_CONTEXT, limit), strict=True
    ):
        writer = _ValueWriter(limit, _DATA_LINE_LENGTH)
        html = []
        for text, changed in stretches:
            if not (shown := writer.take(text)):
                continue
            word = shown.lstrip(" ") or shown
            space = shown[: len(shown) - len(word)]
            html.append(f"{space}<{tag}>{text_html(word)}</{tag}>" if changed else text_html(shown))
        whole = "".join(text for text, _ in stretches)[:limit]
        long = whole.count("\n") + len(whole) // _PROSE_LINE_LENGTH > 2 * _MAX_UNFOLDED_LINES
        sides.append(HtmlValue(Markup(f"<p>{''.join(html)}</p>"), long, writer.left_out))
    return sides


class _ValueWriter:
    """Writes one value, up to `limit` characters of it, and estimates its height in `lines`."""

    def __init__(self, limit: int | None, line_length: int) -> None:
        self._room = limit
        self._line_length = line_length
        self.lines = self.left_out = 0

    def html(self, value: Any, depth: int) -> str:
        columns = 0 if depth == 0 and isinstance(value, dict) else _INLINE_JSON_LENGTH
        if not (rows := rows_of(value, depth, columns)):
            return self._paragraph(value)
        html = []
        for name, item in rows:
            if self._room == 0:
                self.left_out += len(name or "") + len(to_text(item, indent=0))
            elif name is None:
                html.append(f"<li>{self.html(item, depth + 1)}</li>")
            else:
                html.append(f"<dt>{text_html(self.take(name))}</dt><dd>{self.html(item, depth + 1)}</dd>")
        return ("<dl>{}</dl>" if isinstance(value, dict) else "<ul>{}</ul>").format("".join(html))

    def take(self, text: str) -> str:
        """As much of the text as there is room for."""
        shown = text[: self._room]
        self.left_out += len(text) - len(shown)
        if self._room is not None:
            self._room -= len(shown)
        return shown

    def _paragraph(self, value: Any) -> str:
        text = to_text(value, indent=0)
        text = self.take(text.rstrip("\n") or text or '""')
        self.lines += text.count("\n") + len(text) // self._line_length + 1
        if not (isinstance(value, str) and value):
            return f'<p class="json">{text_html(text)}</p>'
        opening = '<p class="output">' if is_program_output(text) else "<p>"
        return f"{opening}{text_html(text)}</p>"


def _is_markdown(text: str) -> bool:
    return len(text) <= _MAX_MARKDOWN_LENGTH and bool(_MARKDOWN.search(text)) and not is_program_output(text)


@cache
def _markdown() -> MarkdownIt:
    """A parser without the rules that load something or that lose characters of paths and code."""
    parser = MarkdownIt("js-default", {"breaks": True})
    parser.disable(["image", "autolink", "reference", "code", "lheading", "escape", "entity"])
    parser.add_render_rule("text", lambda _, tokens, at, *rest: str(text_html(tokens[at].content)))
    for name in ("heading", "link", "th", "td", "strong", "em"):
        parser.add_render_rule(f"{name}_open", _token_html)
        parser.add_render_rule(f"{name}_close", _token_html)
    parser.add_render_rule("fence", _token_html)
    return parser


def _token_html(renderer: object, tokens: Sequence[Token], at: int, *rest: object) -> str:
    """A token with none of its attributes. A link is its words and then its address, both as text."""
    token = tokens[at]
    if token.type == "fence":
        return f"<pre>{text_html(token.content)}</pre>"
    if token.type == "link_open":
        return ""
    if token.type == "link_close":
        opening = next(tokens[n] for n in range(at, -1, -1) if tokens[n].type == "link_open")
        return f' <span class="quiet">({text_html(str(opening.attrs["href"]))})</span>'
    if token.markup.startswith("_"):  # far more often `__init__` than emphasis
        return token.markup
    tag = "h5" if token.type.startswith("heading") else token.tag
    return f"<{tag}>" if token.nesting > 0 else f"</{tag}>"
