"""The difference between two runs, on the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from otel_trajectory.analysis.diffing import Change, Diff, StepChange
from otel_trajectory.rendering import facts, wording
from otel_trajectory.rendering.text import one_line, paint, reading_width, shorten, table

_FIELDS_SHOWN = 8
_CONTEXT = 20
_SIGNS = {"added": ("+", "green"), "dropped": ("-", "red"), "changed": ("~", "yellow")}


def diff_text(diff: Diff, most_steps: int = 40) -> str:
    """Where the paths part, each step that differs, and then the change in result and in spend."""
    columns = reading_width()
    runs = [f"A  {paint(one_line(diff.a.run_id), 'bold')}", f"B  {paint(one_line(diff.b.run_id), 'bold')}"]
    steps = [line for step in diff.steps[:most_steps] for line in _step_lines(step, columns)]
    if (unshown := len(diff.steps) - most_steps) > 0:
        steps.append(paint(f"… and {wording.plural(unshown, 'more step')} (--json has them all)", "dim"))
    changes = [line for change in diff.changes for line in _change_lines(change, "", columns)]
    totals = [table(["", "A", "B", "CHANGE"], facts.diff_totals(diff))]
    sections = [runs, [facts.diff_sentence(diff)], steps, changes, totals]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _step_lines(step: StepChange, columns: int) -> Iterator[str]:
    sign, colour = _SIGNS[step.change]
    sides = [(side, ref) for side, ref in (("A", step.a), ("B", step.b)) if ref]
    place = " ".join(side + ref.number for side, ref in sides)
    ref = sides[-1][1]
    detail = None if step.fields or ref.detail is None else wording.value_text(ref.detail)[: columns * 2]
    line = " ".join(filter(None, [sign, place, wording.step_kind(ref.kind), ref.name, detail]))
    yield paint(shorten(one_line(line), columns), colour)
    for change in step.fields[:_FIELDS_SHOWN]:
        yield from _change_lines(change, "    ", columns)
    if (unshown := len(step.fields) - _FIELDS_SHOWN) > 0:
        yield paint(f"    … and {wording.plural(unshown, 'more value')}", "dim")


def _change_lines(change: Change, margin: str, columns: int) -> Iterator[str]:
    field = margin + one_line(change.field)
    old, new = (one_line(side) for side in facts.changed_values(change))
    if len(field + old + new) + 5 <= columns:
        yield f"{field}: {old} → {paint(new, 'bold')}"
        return
    # Long values often differ only near their ends, so show them from just before the first difference.
    room = columns - len(margin) - 5
    differs_at = next((at for at, character in enumerate(old) if character != new[at : at + 1]), len(old))
    start = max(differs_at - _CONTEXT, 0) if max(len(old), len(new)) > room else 0
    yield f"{field}:"
    for side, value in (("A", old), ("B", new)):
        yield f"{margin}  {side}  " + shorten("…" * bool(start) + value[start:], room)
