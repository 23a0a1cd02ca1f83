"""Decides which differences between two groups to report, which are worse, and which runs show them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from statistics import fmean

from otel_trajectory.analysis.comparing.blocks import IsCount
from otel_trajectory.analysis.comparing.difference import MetricTest
from otel_trajectory.analysis.comparing.probability import discoveries
from otel_trajectory.model.comparison import METRICS, MetricDifference, RunMetrics
from otel_trajectory.model.labels import is_good

# Half of the 5% that is promised, since the tests are approximate and a false alarm fails someone's build.
FALSE_DISCOVERY_RATE = 0.025
_FAILURES = ("failure_rate", "failure_class")
_SPENDING = ("cost", "tokens", "seconds", "steps")
# With enough runs everything differs. Amounts that differ by less than this are of no use to anyone.
_MIN_CHANGE, _MIN_SECONDS = 0.05, 0.01
_EXAMPLES, _PAIRS, _CANDIDATES = 3, 30, 1000  # the last two bound the search in a large group


def findings(
    tests: Mapping[str, MetricTest], a: Sequence[RunMetrics], b: Sequence[RunMetrics], is_count: IsCount
) -> list[MetricDifference]:
    """The differences that are unlikely to be chance. The worse come first, and the better last."""
    allowances = _allowances(tests)
    harm = {key: _harm(key) * (1 if test.b > test.a else -1) for key, test in tests.items()}
    chances = {key: test.p for key, test in tests.items() if _matters(key, test)}
    # Apart, so that many real improvements do not lower the bar for calling something worse.
    worse = discoveries({key: p for key, p in chances.items() if harm[key] > 0}, allowances)
    others = discoveries({key: p for key, p in chances.items() if harm[key] <= 0}, allowances)
    harm |= dict.fromkeys(_not_faults(worse, harm, a, b), 0)
    harm |= dict.fromkeys(_not_faults(others, {key: -sign for key, sign in harm.items()}, b, a), 0)
    found = []
    for key in (*worse, *others):
        test, (metric, _, subject) = tests[key], key.partition(" ")
        own, other = (b, a) if (test.b > test.a) == (_harm(key) >= 0) else (a, b)
        shown, pair = _examples(key, own, other, 0 if is_count(key) else None)
        found.append(
            MetricDifference(
                metric=metric,
                subject=subject or None,
                a=_rounded(test.a),
                b=_rounded(test.b),
                interval=(_rounded(test.interval[0]), _rounded(test.interval[1])),
                worse=harm[key] > 0,
                better=harm[key] < 0,
                p=float(f"{test.p:.2g}"),
                examples=shown,
                diff=pair,
            )
        )
    order = list(METRICS)
    return sorted(found, key=lambda f: (f.better - f.worse, order.index(f.metric), f.p, f.subject))


def _allowances(tests: Mapping[str, MetricTest]) -> dict[str, float]:
    """Each test's part of the false discovery rate. Failures have half, and the commoner classes more of it.

    It depends only on both groups together, and never on how they differ.
    """
    failures = {key: math.sqrt(test.nonzero) for key, test in tests.items() if key.startswith(_FAILURES)}
    families = [each for each in (failures, dict.fromkeys(tests.keys() - failures, 1.0)) if each]
    return {
        key: FALSE_DISCOVERY_RATE * weight / (total * len(families))
        for family, total in zip(families, [sum(each.values()) for each in families], strict=True)
        for key, weight in family.items()
    }


def _harm(key: str) -> int:
    """1 if more of a metric is worse, -1 if more is better, and 0 if it is only different."""
    metric, _, subject = key.partition(" ")
    if metric == "label_mean":
        return {True: -1, False: 1, None: 0}[is_good(subject, "yes")]
    return int(METRICS[metric].is_harmful)


def _matters(key: str, test: MetricTest) -> bool:
    if test.interval[0] <= 0 <= test.interval[1]:
        return False
    metric, change = key.partition(" ")[0], abs(test.b - test.a)
    if METRICS[metric].unit == "share" or metric == "label_mean":
        return True
    return change >= max(
        _MIN_CHANGE * min(test.a, test.b), _MIN_SECONDS * (METRICS[metric].unit == "seconds")
    )


def _not_faults(
    found: list[str],
    harm: Mapping[str, int],
    before: Sequence[RunMetrics],
    after: Sequence[RunMetrics],
) -> set[str]:
    """The rises in spending, from `before` to `after`, that are only differences."""
    rises = {key for key in found if key in _SPENDING and harm[key] > 0}
    faults = set(rises)
    if harm.get("failure_rate", 0) < 0:  # a run that no longer crashes goes on to spend what the others do
        faults = {
            key for key in rises if _when_done(key, after) > (1 + _MIN_CHANGE) * _when_done(key, before)
        }
    if "cost" not in faults and all(any("cost" in run.values for run in runs) for runs in (before, after)):
        faults.discard("tokens")  # tokens stand in for a cost that is not known
    if faults == {"steps"}:
        faults.clear()
    return rises - faults


def _when_done(key: str, runs: Sequence[RunMetrics]) -> float:
    """The metric's mean in the runs that did not fail. With none, no comparison with it holds."""
    return fmean([run.values[key] for run in runs if not run.failure and key in run.values] or [math.nan])


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _examples(
    key: str, own: Sequence[RunMetrics], other: Sequence[RunMetrics], missing: float | None
) -> tuple[tuple[str, ...], tuple[str, str] | None]:
    """The runs of `own` that show a metric most, and a better run of `other` beside one of those."""
    sign = _harm(key) or 1
    showing = (run for run in own if run.values.get(key) or (sign < 0 and key in run.values))
    worst = sorted(islice(showing, _CANDIDATES), key=lambda run: -sign * run.values[key])

    by_task = {run.task: run for run in reversed(worst[:_PAIRS]) if run.task}
    of_one_task = ((run, by_task[run.task]) for run in other if run.task in by_task)
    of_any = ((run, bad) for bad in worst[:1] for run in other)
    better = (
        (good, bad)
        for good, bad in chain(of_one_task, of_any)
        if (value := good.values.get(key, missing)) is not None and sign * (bad.values[key] - value) > 0
    )
    pair = min(islice(better, _PAIRS), key=lambda pair: pair[0].failure is not None, default=None)
    return tuple(run.run_id for run in worst[:_EXAMPLES]), pair and (pair[0].run_id, pair[1].run_id)
