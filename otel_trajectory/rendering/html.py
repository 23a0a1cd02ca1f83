"""A run as HTML that needs no server: a report in one file, or a notebook's output."""

from __future__ import annotations

import html
from collections.abc import Iterable
from importlib.util import find_spec

import click

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.page import RunPage
from otel_trajectory.rendering.terminal import story
from otel_trajectory.settings import Settings

# Output is saved inside the notebook's file, so it is kept modest.
_NOTEBOOK_STEPS = 200
_NOTEBOOK_VALUE_LIMIT = 4000


def report_html(trajectory: Trajectory, verdicts: Iterable[Verdict], settings: Settings) -> str:
    """A whole page with every step in full. It has no script, and loads nothing."""
    if not find_spec("jinja2"):
        raise ConfigurationError("HTML needs Jinja2, which comes with the `server` extra: pip install jinja2")
    outline = Outline(trajectory, verdicts)
    return _render("report.html", RunPage(outline, settings, range(len(outline.steps))))


def notebook_html(trajectory: Trajectory) -> str:
    """A fragment whose styles touch nothing around it. Without Jinja2, it holds the terminal's story."""
    if not find_spec("jinja2"):
        return f"<pre>{html.escape(click.unstyle(story(trajectory)))}</pre>"
    page = RunPage(Outline(trajectory), Settings(), range(_NOTEBOOK_STEPS), _NOTEBOOK_VALUE_LIMIT)
    return _render("notebook.html", page)


def _render(template: str, page: RunPage) -> str:
    from otel_trajectory.rendering.templating import environment

    return environment().get_template(template).render(page=page)
