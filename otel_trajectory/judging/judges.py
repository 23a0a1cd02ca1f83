"""A judge: a name, a question in Markdown, and any reviewed runs that serve as its examples."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from otel_trajectory.analysis.checks.runner import BUILT_IN as CHECKS
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.json_values import digest
from otel_trajectory.model.query import JUDGES

MAX_QUESTION_BYTES = 64 * 1024


@dataclass(frozen=True)
class Judge:
    """`examples` has the id of each reviewed run, and its text as the judge reads it."""

    name: str
    question: str
    examples: tuple[tuple[str, str], ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the wording or the examples, and not with the spacing."""
        return digest([self.question.split(), sorted(run_id for run_id, _ in self.examples)])


def load_judges(given: Iterable[str | os.PathLike[str] | Judge]) -> list[Judge]:
    """Judges from built-in names and paths of Markdown files. A file `polite.md` is the judge `polite`."""
    judges: dict[str, Judge] = {}
    for each in given:
        judge = each if isinstance(each, Judge) else _load(os.fspath(each))
        if judge.name in CHECKS or judges.setdefault(judge.name, judge) != judge:
            raise ConfigurationError(f"A check or another judge is already named {judge.name!r}.")
    return list(judges.values())


def _load(name: str) -> Judge:
    if name in JUDGES:
        return Judge(name, (files(__package__) / "questions" / f"{name}.md").read_text("utf-8").strip())
    path = Path(name)
    if not path.is_file():
        raise ConfigurationError(
            f"There is no judge {name!r}. Choose from {', '.join(JUDGES)}, or give a Markdown file."
        )
    if path.stat().st_size > MAX_QUESTION_BYTES:
        raise ConfigurationError(
            f"{name} is too long for a question: the limit is {MAX_QUESTION_BYTES:,} bytes."
        )
    try:
        text = (data := path.read_bytes()).decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ConfigurationError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if not (question := "\n".join(text.splitlines()).strip()):
        raise ConfigurationError(f"{name} holds no question.")
    return Judge(path.stem, question)
