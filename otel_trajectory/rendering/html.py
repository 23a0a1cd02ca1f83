"""A run as HTML: the page that the viewer, a report in one file and a notebook's output all show."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import quote, urlencode

import click

from otel_trajectory.errors import MissingExtra
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Step, Trajectory
from otel_trajectory.rendering.links import ExternalLink, run_url, step_url, trace_links
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.terminal import run_text
from otel_trajectory.settings import Settings

# Output is saved inside the notebook's file, so it is kept modest.
_NOTEBOOK_STEPS = 200
_NOTEBOOK_VALUE_LIMIT = 4000


@dataclass(frozen=True)
class RunPage:
    """The part of a run that one page shows: the steps at the positions `shown`.

    Values are cut at `value_limit` characters. Only a `served` page links to other pages for the rest.
    """

    outline: Outline
    settings: Settings
    shown: range
    value_limit: int | None = None
    served: bool = False
    target: str | None = None
    """The id of the step that the address names."""

    def step_href(self, step_id: str) -> str:
        if self.outline.positions[step_id] in self.shown:
            return _fragment(step_id)
        return self.permalink(step_id)

    def permalink(self, step_id: str) -> str:
        """A step's address. It does not name the page, as late records can move the step to another."""
        if self.served and len(self.shown) < len(self.outline.steps):
            return run_url(self.outline.trajectory.run_id, step=step_id) + _fragment(step_id)
        return _fragment(step_id)

    def step_url(self, step_id: str) -> str | None:
        return step_url(self.outline.trajectory.run_id, step_id) if self.served else None

    def download_url(self) -> str | None:
        """The address of the run's report, which has every value in full."""
        fields = {"run": self.outline.trajectory.run_id, "format": "html"}
        return f"/download?{urlencode(fields)}" if self.served else None

    def span_links(self, step: Step) -> list[ExternalLink]:
        trace_id = None if self.outline.trajectory.imported else step.trace_id
        return trace_links(self.settings, trace_id, step.span_id, step.started_at)


def _fragment(step_id: str) -> str:
    return f"#step-{quote(step_id, safe='')}"


def report_html(trajectory: Trajectory, verdicts: Iterable[Verdict], settings: Settings) -> str:
    """A whole page with every step in full. It has no script, and loads nothing."""
    if not _has_packages():
        raise MissingExtra("An HTML report", "server")
    outline = Outline(trajectory, verdicts)
    return _render("report.html", RunPage(outline, settings, range(len(outline.steps))))


def notebook_html(trajectory: Trajectory) -> str:
    """A fragment whose styles touch nothing around it. Without Jinja2, it holds the terminal's text."""
    if not _has_packages():
        return f"<pre>{html.escape(click.unstyle(run_text(trajectory)))}</pre>"
    page = RunPage(Outline(trajectory), Settings(), range(_NOTEBOOK_STEPS), _NOTEBOOK_VALUE_LIMIT)
    return _render("notebook.html", page)


def _has_packages() -> bool:
    return all(map(find_spec, ("jinja2", "markdown_it")))


def _render(template: str, page: RunPage) -> str:
    from otel_trajectory.rendering.templating import environment

    return environment().get_template(template).render(page=page)
