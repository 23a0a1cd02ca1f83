"""The words for a comparison of two groups of runs, and its text for a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from otel_trajectory.model.comparison import METRICS, GroupComparison, MetricDifference, SetupChange
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.text import one_line, paint, printable, reading_width, wrap
from otel_trajectory.rendering.wording import Badge

CONCLUSIONS = {
    "worse": Badge("✗", "worse", "red"),
    "better": Badge("✓", "better", "green"),
    "different": Badge("≠", "different", None),
    "no_difference": Badge("=", "no difference", None),
    "too_few_runs": Badge("?", "too few runs", "yellow"),
}
SETUP = {"model": "Models", "prompt": "System prompt", "tools": "Tools"}
_SENTENCES = {
    "worse": "{b} is worse than {a}.",
    "better": "{b} is better than {a}, and worse in nothing.",
    "different": "{b} differs from {a}, but is neither worse nor better.",
    "no_difference": "Nothing differs between {a} and {b} by more than chance.",
    "too_few_runs": "There are too few runs to tell whether {b} is worse than {a}.",
}
_LINE_COLOURS = {"-": "red", "+": "green"}


def conclusion_sentence(comparison: GroupComparison) -> str:
    return _SENTENCES[comparison.conclusion].format(a=comparison.a.name, b=comparison.b.name)


def power_sentence(comparison: GroupComparison) -> str:
    """What the comparison was able to find."""
    tested = f"{wording.plural(comparison.tests, 'metric')} had enough data to be tested."
    if (rise := comparison.detectable_rise) is None:
        return tested
    return f"{tested} A rise in the failure rate of under {100 * rise:.2g} points could be missed."


def standing(finding: MetricDifference) -> str:
    """A finding's key in `CONCLUSIONS`."""
    return "worse" if finding.worse else "better" if finding.better else "different"


def title(finding: MetricDifference) -> str:
    return METRICS[finding.metric].words.format(finding.subject)


def amount(metric: str, value: float) -> str:
    """A value of a metric, in its unit."""
    match METRICS[metric].unit:
        case "share":
            return f"{_figure(100 * value)}%"
        case "dollars":
            return wording.money(value)
        case "seconds":
            return wording.duration(value)
    return _figure(value)


def change(finding: MetricDifference) -> str:
    """The size and its interval: `+10 points (95%: +5.2 to +15)`."""
    is_share = METRICS[finding.metric].unit == "share"
    size, low, high = (
        ("-" if value < 0 else "+") + amount(finding.metric, abs(value)).removesuffix("%")
        for value in (finding.b - finding.a, *finding.interval)
    )
    return f"{size}{' points' * is_share} (95%: {low} to {high})"


def shares(values: dict[str, float]) -> str:
    """`gpt-4o (90%), o3 (10%)`, with no share for a value that every run has."""
    named = (name if share == 1 else f"{name} ({_figure(100 * share)}%)" for name, share in values.items())
    return ", ".join(named) or "none"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{value:.2g}"


def comparison_text(comparison: GroupComparison) -> str:
    badge, columns = CONCLUSIONS[comparison.conclusion], reading_width()
    lines = [paint(one_line(f"{badge.mark} {conclusion_sentence(comparison)}"), badge.colour or "bold"), ""]
    for letter, group in (("A", comparison.a), ("B", comparison.b)):
        failed = f"{group.failed:,} failed ({amount('failure_rate', group.failed / group.runs)})"
        lines.append(f"{letter}  {one_line(group.name)}: {wording.plural(group.runs, 'run')}, {failed}")
    for finding in comparison.findings:
        lines += ["", *_finding_lines(finding)]
    for each in comparison.changes:
        lines += ["", *_setup_lines(each)]
    notes = (line for note in (power_sentence(comparison), *comparison.notes) for line in wrap(note, columns))
    return "\n".join([*lines, "", *(paint(line, "dim") for line in notes)])


def _finding_lines(finding: MetricDifference) -> Iterator[str]:
    badge = CONCLUSIONS[standing(finding)]
    yield f"{paint(f'{badge.mark} {badge.words}', badge.colour)}  {paint(one_line(title(finding)), 'bold')}"
    yield f"    {amount(finding.metric, finding.a)} → {amount(finding.metric, finding.b)}, {change(finding)}"
    if finding.examples:
        yield paint(f"    such as {one_line(', '.join(finding.examples))}", "dim")
    if finding.diff:
        yield paint(f"    otel-trajectory diff {one_line(shlex.join(finding.diff))}", "dim")


def _setup_lines(setup: SetupChange) -> Iterator[str]:
    yield f"{paint(SETUP[setup.what], 'bold')}: {one_line(shares(setup.a))} → {one_line(shares(setup.b))}"
    for line in setup.lines:
        yield paint(f"    {' '.join(printable(line).splitlines())}", _LINE_COLOURS.get(line[:1], "dim"))
