"""The Jinja environment behind every page. Importing this needs the `server` extra."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from otel_trajectory.analysis.inspection import tokens_of
from otel_trajectory.analysis.outcome import has_failing_label
from otel_trajectory.model.query import facet_text
from otel_trajectory.rendering import facts, listing, markup, steps, wording
from otel_trajectory.rendering.links import run_url
from otel_trajectory.rendering.outline import AttemptBreak, SubrunEnd

STATIC = Path(__file__).with_name("static")


@cache
def environment(*more_templates: Path) -> Environment:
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
        facts=facts,
        listing=listing,
        describe=steps.describe,
        value_html=markup.value_html,
        facet_text=facet_text,
        has_failing_label=has_failing_label,
        tokens_of=tokens_of,
        run_url=run_url,
        stylesheet=stylesheet,
    )
    jinja.filters.update(text=markup.text_html)
    jinja.tests.update(
        attempt_break=lambda entry: isinstance(entry, AttemptBreak),
        subrun_end=lambda entry: isinstance(entry, SubrunEnd),
        irreversible=steps.is_irreversible,
    )
    return jinja


def stylesheet() -> Markup:
    return Markup((STATIC / "viewer.css").read_text("utf-8"))
