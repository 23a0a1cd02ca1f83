"""The Jinja environment behind every page. Importing this needs the `server` extra."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from otel_trajectory.analysis.checks.context import tokens_of
from otel_trajectory.analysis.failures import has_failing_label
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.rendering import links, listing, steps, wording
from otel_trajectory.rendering.outline import AttemptBreak, SubrunEnd
from otel_trajectory.rendering.text import printable
from otel_trajectory.rendering.timeline import Timeline

# Rough, but on the low side: a value that is folded must really be taller than its fold.
_MAX_UNFOLDED_LINES = 10
_PROSE_LINE_LENGTH = 130
_DATA_LINE_LENGTH = 60
_REDACTED = r'<mark title="Redacted. Equal values have equal pseudonyms.">\g<0></mark>'

STATIC = Path(__file__).with_name("static")


class HtmlValue(NamedTuple):
    """A rendered value. A `long` one is shown folded. `left_out` counts the characters past the limit."""

    html: Markup
    long: bool
    left_out: int


def text_html(text: str) -> Markup:
    """The text escaped, with its pseudonyms marked. Escaping alters none of a pseudonym's characters."""
    return Markup(PSEUDONYM.sub(_REDACTED, str(escape(printable(text)))))


def value_html(value: Any, limit: int | None = None) -> HtmlValue:
    """An object as rows of names and values, an array as an item a row, and anything else as text."""
    html, lines, size = [], 0, 0
    line_length = _PROSE_LINE_LENGTH if isinstance(value, str) else _DATA_LINE_LENGTH
    for name, item in _rows(value):
        text = to_text(item, indent=0)
        room = None if limit is None else limit - size
        size += len(text) + len(name or "")
        if room is None or room > 0:
            shown = text[:room]
            lines += shown.count("\n") + len(shown) // line_length + 1
            html.append(_row_html(name and name[:room], shown, isinstance(item, str)))
    body = "".join(html)
    if isinstance(value, dict) and value:
        body = f"<dl>{body}</dl>"
    return HtmlValue(Markup(body), lines > _MAX_UNFOLDED_LINES, 0 if limit is None else max(size - limit, 0))


def _rows(value: Any) -> list[tuple[str | None, Any]]:
    if isinstance(value, dict) and value:
        return [(str(name), item) for name, item in value.items()]
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict | list):
        return [(None, item) for item in value]
    return [(None, value)]


def _row_html(name: str | None, text: str, is_text: bool) -> str:
    content = text_html(text or '""')
    kind = "" if is_text and text else ' class="json"'
    if name is None:
        return f"<p{kind}>{content}</p>"
    return f"<dt>{text_html(name)}</dt><dd{kind}>{content}</dd>"


@cache
def environment(*more_templates: Path) -> Environment:
    """The environment for our own templates and those in the given folders."""
    jinja = Environment(
        loader=FileSystemLoader([Path(__file__).with_name("templates"), *more_templates]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.globals.update(
        wording=wording,
        listing=listing,
        describe=steps.describe,
        value_html=value_html,
        to_text=to_text,
        has_failing_label=has_failing_label,
        tokens_of=tokens_of,
        run_url=links.run_url,
        trace_links=links.trace_links,
        run_traces=links.run_traces,
        Timeline=Timeline,
        stylesheet=stylesheet,
    )
    jinja.filters.update(text=text_html)
    jinja.tests.update(
        attempt_break=lambda entry: isinstance(entry, AttemptBreak),
        subrun_end=lambda entry: isinstance(entry, SubrunEnd),
        irreversible=steps.is_irreversible,
    )
    return jinja


def stylesheet() -> Markup:
    return Markup((STATIC / "viewer.css").read_text("utf-8"))
