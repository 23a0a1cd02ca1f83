"""The Jinja environment behind every page. Importing this needs the `server` extra."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from otel_trajectory.analysis.checks.context import tokens_of
from otel_trajectory.analysis.findings import findings, unexamined
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.labels import is_good
from otel_trajectory.model.trajectory import Kept
from otel_trajectory.rendering import links, listing, steps, wording
from otel_trajectory.rendering.markup import changes_html, text_html, value_html
from otel_trajectory.rendering.outline import AttemptBreak, SubrunEnd
from otel_trajectory.rendering.timeline import Timeline

STATIC = Path(__file__).with_name("static")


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
        changes_html=changes_html,
        is_good=is_good,
        findings=findings,
        unexamined=unexamined,
        tokens_of=tokens_of,
        run_url=links.run_url,
        step_url=links.step_url,
        conversation_url=links.conversation_url,
        run_traces=links.run_traces,
        Timeline=Timeline,
        stylesheet=stylesheet,
    )
    jinja.filters.update(text=text_html)
    jinja.tests.update(
        attempt_break=lambda entry: isinstance(entry, AttemptBreak),
        subrun_end=lambda entry: isinstance(entry, SubrunEnd),
        kept=lambda part: isinstance(part, Kept),
        irreversible=steps.is_irreversible,
    )
    return jinja


def stylesheet() -> Markup:
    return Markup((STATIC / "viewer.css").read_text("utf-8"))
