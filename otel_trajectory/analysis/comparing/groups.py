"""Compares two groups of runs. The package's docstring gives the method."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from otel_trajectory.analysis.comparing.blocks import IsCount, Layout
from otel_trajectory.analysis.comparing.changes import setup_changes
from otel_trajectory.analysis.comparing.difference import MetricTest, compare_metric
from otel_trajectory.analysis.comparing.findings import findings
from otel_trajectory.analysis.comparing.probability import standard_errors_apart
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.comparison import (
    METRICS,
    ComparedGroup,
    Conclusion,
    GroupComparison,
    MetricDifference,
    RunMetrics,
)
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Trajectory

_NEXT_TERM = re.compile(r",\s*(?=[\w.-]+=)")
_MAX_LEAST_P = 0.005  # a metric with too few events to reach this would only use up others' allowance
_MIN_WEIGHT = 15  # as of 30 runs in each group
_DETECTABLE_Z = 3.8  # standard errors: about 3 for a finding, and 0.84 more to get one four times in five


def compare_groups(
    a: str,
    b: str,
    among: RunFilter,
    measure: Callable[[RunFilter], list[RunMetrics]],
    read: Callable[[str], Trajectory],
) -> GroupComparison:
    """Compare the groups that `a` and `b` name. `measure` gives matching runs, and `read` one by its id."""
    filters = group_filter(a, among), group_filter(b, among)
    groups = list(map(measure, filters))
    for name, runs in zip((a, b), groups, strict=True):
        if not runs:
            raise TrajectoryError(f"No run that has ended is in the group {name!r}.")
    if shared := {run.run_id for run in groups[0]}.intersection(run.run_id for run in groups[1]):
        groups = [[run for run in runs if run.run_id not in shared] for runs in groups]
    if not all(groups):
        inner, outer = (b, a) if groups[0] else (a, b)
        raise TrajectoryError(f"Every run of {inner!r} is in {outer!r} too. Name groups that differ.")
    comparison = compare_metrics(*groups, names=(a, b))
    comparison.changes = list(setup_changes(groups[0], groups[1], read))
    if shared:
        comparison.notes.append(f"Runs that are in both groups are left out: {len(shared):,}.")
    return comparison


def group_filter(group: str, among: RunFilter) -> RunFilter:
    """The filter for a group such as `release=v2,tenant=acme`. Its terms replace the same ones of `among`."""
    given: dict[str, list[str]] = defaultdict(list)
    for term in _NEXT_TERM.split(group):
        name, _, value = map(str.strip, term.partition("="))
        if not (name and value):
            raise TrajectoryError(f"The group {group!r} should be NAME=VALUE, such as release=v2.")
        kind, _, key = name.partition(".")
        if key and kind in ("where", "label"):
            given[kind].append(f"{key}={value}")
        elif name == "day":
            given["since"] = given["until"] = [value]
        elif (field := name.replace("-", "_")) in RunFilter.__struct_fields__:
            given[field].append(value)
        else:
            given["where"].append(f"{name}={value}")
    own = RunFilter.parse(given)
    terms = {name: getattr(own, name) for name in given}
    return replace(among, **terms | {"where": among.where | own.where, "label": among.label | own.label})


def compare_metrics(
    a: Sequence[RunMetrics], b: Sequence[RunMetrics], *, names: tuple[str, str] = ("a", "b")
) -> GroupComparison:
    """Compare two groups, of which each has a run and which have none in common."""
    is_count = _counts_in([*a, *b])
    uneven = _unevenly_reviewed(a, b, is_count)
    totals = [
        ComparedGroup(name=name, runs=len(runs), failed=sum(run.failure is not None for run in runs))
        for name, runs in zip(names, (a, b), strict=True)
    ]
    a, b = ([_with_failure(run, unreviewed=bool(uneven)) for run in runs] for runs in (a, b))
    layout = Layout(a, b, is_count)
    sizes: Counter[str] = Counter()
    for block in layout.blocks:
        for key, column in (*block.a.columns().items(), *block.b.columns().items()):
            sizes[key] += len(column)
    keys = [key for key, size in sizes.items() if size > 2]  # a label may have another value in every run
    tests = {
        key: compare_metric(layout.blocks, key, is_count=is_count(key), is_share=_is_share(key))
        for key in sorted({"failure_rate", *keys})
    }
    tested = {key: test for key, test in tests.items() if test and test.least_p <= _MAX_LEAST_P}
    found, failures = findings(tested, a, b, is_count), tests["failure_rate"]
    has_enough = failures is not None and failures.weight >= _MIN_WEIGHT
    scarce = [
        key
        for key, test in tests.items()
        if key.partition(" ")[0] in ("judge", "label", "cost")
        and not (test and (test.weight >= _MIN_WEIGHT or test.p <= _MAX_LEAST_P))
    ]
    notes = list(_notes(layout, totals, uneven, scarce if has_enough else []))
    if layout.paired_tasks and failures and not uneven and _is_down_to_the_mix(totals, failures):
        notes.append("The groups did the tasks in different shares, which explains their failure rates.")
    return GroupComparison(
        a=totals[0],
        b=totals[1],
        conclusion=_conclusion(found, has_enough),
        findings=found,
        tests=len(tested),
        paired_tasks=layout.paired_tasks,
        detectable_rise=failures and _detectable_rise(failures),
        notes=notes,
    )


def _is_share(key: str) -> bool:
    return METRICS[key.partition(" ")[0]].unit == "share"


def _counts_in(runs: list[RunMetrics]) -> IsCount:
    @cache
    def is_count(key: str) -> bool:
        metric, _, subject = key.partition(" ")
        if metric == "check":  # a sampled-out run passed, but no longer shows what there was to examine
            return any(run.sampled_out for run in runs)
        if metric == "label":  # one that is only ever a complaint is measured against all runs
            score = f"label_mean {subject}"
            return not any(run.values.get(key) == 0 or score in run.values for run in runs)
        return METRICS[metric].is_count

    return is_count


def _unevenly_reviewed(a: Sequence[RunMetrics], b: Sequence[RunMetrics], is_count: IsCount) -> list[str]:
    """The judges and labels that decide some runs' failure, and that reached more of one group."""
    reviewed = (run for run in (*a, *b) if run.failure != run.unreviewed_failure)
    keys = {key for run in reviewed for key in run.values if key.startswith(("judge ", "label "))}

    def is_uneven(key: str) -> bool:
        score = key.replace("label ", "label_mean ", 1)
        m, n = (sum(key in run.values or score in run.values for run in runs) for runs in (a, b))
        return standard_errors_apart(m, len(a), n, len(b)) > 2

    return sorted(key for key in keys if not is_count(key) and is_uneven(key))


def _with_failure(run: RunMetrics, *, unreviewed: bool) -> RunMetrics:
    if failure := run.unreviewed_failure if unreviewed else run.failure:
        return replace(run, values=run.values | {"failure_rate": 1, f"failure_class {failure}": 1})
    return run


def _conclusion(found: list[MetricDifference], has_enough: bool) -> Conclusion:
    if any(each.worse for each in found):
        return "worse"
    if not (has_enough or any(each.better and each.metric == "failure_rate" for each in found)):
        return "too_few_runs"
    return "better" if any(each.better for each in found) else "different" if found else "no_difference"


def _detectable_rise(failures: MetricTest) -> float | None:
    """The rise that is `_DETECTABLE_Z` standard errors at the rate halfway up it, if that is possible."""
    rate, ratio = failures.a, _DETECTABLE_Z**2 / failures.weight
    rise = (ratio * (1 - 2 * rate) + math.sqrt(ratio**2 + 16 * ratio * abs(rate * (1 - rate)))) / (4 + ratio)
    return float(f"{rise:.2g}") if rate + rise < 1 else None


def _is_down_to_the_mix(totals: list[ComparedGroup], failures: MetricTest) -> bool:
    a, b = totals
    is_apart = standard_errors_apart(a.failed, a.runs, b.failed, b.runs) > 3
    return is_apart and abs(failures.b - failures.a) < abs(b.failed / b.runs - a.failed / a.runs) / 2


def _notes(
    layout: Layout, totals: list[ComparedGroup], uneven: list[str], scarce: list[str]
) -> Iterator[str]:
    if layout.paired_tasks:
        yield f"Tasks that both groups did are compared only with themselves: {layout.paired_tasks:,}."
    if layout.tasks_by_trial:
        yield "Many runs repeat a few tasks, so the result holds for those tasks and may not for others."
    for group, own, other in zip(totals, layout.unshared_tasks, layout.unshared_tasks[::-1], strict=True):
        if own and not other:
            yield f"Tasks that only {group.name} did are left out: {own:,}."
        elif not layout.paired_tasks and own < 0.9 * group.runs:
            yield f"A repeated task or a conversation counts once, so {group.name} counts as {own:,}."
    if uneven:
        yield (
            f"The groups were not reviewed alike ({', '.join(uneven)}), so the failure rate and classes "
            "leave out judges and labels. Each of those is compared among the runs that have it."
        )
    if scarce:
        yield f"Too few runs to tell about: {', '.join(scarce)}."
