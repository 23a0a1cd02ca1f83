"""The comparison of two groups of runs: what it reads of each run, and what it finds."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

Conclusion = Literal["worse", "better", "different", "no_difference", "too_few_runs"]


class Metric(NamedTuple):
    words: str  # with `{}` for its subject
    unit: Literal["share", "dollars", "seconds", "number"]
    is_harmful: bool = True  # more of it is worse
    is_count: bool = False  # it is zero, and not unknown, for a run that lacks it


METRICS = {
    "failure_rate": Metric("Failed runs", "share", is_count=True),
    "failure_class": Metric("Failure class “{}”", "share", is_count=True),
    "check": Metric("Fails the check {}", "share"),
    "judge": Metric("Fails the judge {}", "share"),
    "label": Metric("Bad {} label", "share"),
    "label_mean": Metric("Mean {} label", "number"),  # its name says which way is worse
    "tool_errors": Metric("Failed calls of {}", "share"),
    "cost": Metric("Cost per run", "dollars"),
    "seconds": Metric("Time per run", "seconds"),
    "tokens": Metric("Tokens per run", "number"),
    "steps": Metric("Steps per run", "number"),
    "tool_seconds": Metric("Time per call of {}", "seconds"),
    "tool_use": Metric("Calls of {} per run", "number", is_harmful=False, is_count=True),
    "check_warning": Metric("Warned by the check {}", "share", is_harmful=False, is_count=True),
    "label_value": Metric("Labelled {}", "share", is_harmful=False, is_count=True),
}
"""The metrics that are compared, in the order in which they are reported."""


class RunMetrics(Struct, array_like=True, gc=False):
    """All that a comparison needs of an ended run. It is kept with the summary, so that none is folded."""

    run_id: str
    values: dict[str, float]  # by `metric` or `metric subject`
    task: str | None = None  # a digest of what the user asked
    conversation: str | None = None
    failure: str | None = None
    unreviewed_failure: str | None = None  # its failure class if no judge had read it and it had no label
    prompt: str | None = None  # the system prompt's fingerprint
    tools: str | None = None  # the tool list's fingerprint
    models: tuple[str, ...] = ()
    sampled_out: bool = False


class ComparedGroup(Struct, kw_only=True):
    """One side of a comparison. Only runs that have ended count."""

    name: str
    runs: int
    failed: int


class MetricDifference(Struct, kw_only=True):
    """A difference in one metric that is unlikely to be chance. `a` and `b` are shares or means."""

    metric: str  # a key of `METRICS`
    subject: str | None  # the failure class, check, judge, label or tool
    a: float
    b: float
    interval: tuple[float, float]  # 95%, of `b - a`
    worse: bool
    better: bool
    p: float  # before the correction for many tests
    examples: tuple[str, ...] = ()  # of the group in which it is worse or, if neither is, higher
    diff: tuple[str, str] | None = None  # a good run and a bad one, of one task if there are such


class SetupChange(Struct, kw_only=True):
    """How the groups differ in `model`, `prompt` or `tools`, with each value's share of a group's runs."""

    what: str
    a: dict[str, float]
    b: dict[str, float]
    lines: tuple[str, ...] = ()  # a unified diff of each group's most typical prompt or tools


class GroupComparison(Struct, kw_only=True):
    """What `compare --json` prints. The findings in which `b` is worse come first."""

    a: ComparedGroup
    b: ComparedGroup
    conclusion: Conclusion
    findings: list[MetricDifference]
    changes: list[SetupChange] = []
    tests: int = 0  # the metrics that had enough data to be tested
    paired_tasks: int = 0
    detectable_rise: float | None = None  # in the failure rate, that would be found four times in five
    notes: list[str] = []

    @property
    def worse(self) -> bool:
        """Whether the second group is worse in anything."""
        return self.conclusion == "worse"
