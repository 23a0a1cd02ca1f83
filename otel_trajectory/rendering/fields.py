"""Labelled blocks of terminal text, of which a run's story and a conversation are made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from otel_trajectory.analysis.findings import findings, unexamined
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.text import paint, reading_width, width, wrap
from otel_trajectory.rendering.values import readable_text

LABEL_WIDTH = 10
LINES_OF_GOAL_AND_ANSWER = 30
_LINES_SHOWN = 6
_PART_LABEL_WIDTH = 8


def paragraphs(sections: Iterable[Iterable[str]]) -> str:
    """The lines of each section, with a blank line between those that have any."""
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


class Fields:
    """Yields lines. Long values are cut short unless `full`."""

    def __init__(self, full: bool) -> None:
        self.full = full
        self.columns = reading_width()

    def field(
        self, label: str, text: str | None, style: str | None = None, *, lines: int = _LINES_SHOWN
    ) -> Iterator[str]:
        if text:
            yield from self.block(label.ljust(LABEL_WIDTH), text, style, lines=lines)

    def fields(self, label: str, texts: Iterable[str]) -> Iterator[str]:
        for position, text in enumerate(texts):
            yield from self.field("" if position else label, text)

    def part(self, margin: str, label: str, value: Any, style: str | None = None) -> Iterator[str]:
        """A piece of a step. Unless `full`, JSON with no lines in it stays compact, to show more of it."""
        text = to_text(value, indent=0) or '""'
        if self.full or "\\n" in text:
            text = readable_text(value, self.columns - width(margin) - _PART_LABEL_WIDTH)
        yield from self.block(label.ljust(_PART_LABEL_WIDTH), text, style, margin=margin)

    def checks(self, run: Trajectory, verdicts: list[Verdict], *, only_faults: bool = False) -> Iterator[str]:
        """A sentence for each fault. Other checks are only named, unless `full`."""
        found, lines = findings(verdicts), []
        numbers = {step.id: number for number, step in run.numbered()}
        judged = {verdict.check: wording.judge_lines(verdict, numbers) for verdict in verdicts}
        for outcome, badge in wording.VERDICTS.items():
            alike = [finding for finding in found if finding.verdict == outcome]
            if outcome in wording.FAULTS or (self.full and not only_faults):
                for finding in alike:
                    lines.append(
                        (f"{badge.mark} {', '.join(finding.checks)}: {finding.reason}", badge.colour)
                    )
                    lines += [(f"  {line}", None) for line in judged[finding.checks[0]]]
            elif alike and not only_faults:
                names = ", ".join(check for finding in alike for check in finding.checks)
                lines.append((f"{badge.mark} {badge.words}: {names}", badge.colour))
        if not only_faults and (idle := unexamined(verdicts)):
            lines.append((wording.unexamined_sentence(idle), "dim"))
        for position, (line, colour) in enumerate(lines):
            yield from self.field("" if position else "Checks", line, colour)

    def block(
        self, lead: str, text: str, style: str | None, *, margin: str = "", lines: int = _LINES_SHOWN
    ) -> Iterator[str]:
        """The text after `lead`, wrapped with a hanging indent, so that no stored line can pass for ours."""
        columns = max(self.columns - width(margin) - len(lead), 30)
        readable = text if self.full else text[: lines * columns * 2]
        shown = list(islice(wrap(readable.strip("\n"), columns), None if self.full else lines + 1))
        rest = []
        if not self.full and (len(shown) > lines or len(readable) < len(text)):
            shown = shown[: lines - 1]
            rest = [paint(f"… {len(text):,} characters in all (see --full)", "dim")]
        for position, line in enumerate([*(paint(line, style) for line in shown), *rest]):
            yield (margin + (" " * len(lead) if position else paint(lead, "dim")) + line).rstrip()
