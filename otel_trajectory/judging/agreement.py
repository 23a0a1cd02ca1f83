"""Measures checks and judges against people's labels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from otel_trajectory.analysis.comparing.probability import wilson_interval
from otel_trajectory.model.json_values import digest
from otel_trajectory.model.query import RunFilter, Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.progress import tracked
from otel_trajectory.store.base import Store

ANY_RULE = "any rule"


class Rate(Struct, frozen=True):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float


class Agreement(Struct, kw_only=True):
    """How well one check or judge finds the runs that were labelled bad. Only `fail` is an alarm."""

    check: str
    model: str | None
    runs: int
    bad_runs: int
    unknown: int
    precision: float | None
    recall: float | None
    balanced_accuracy: float | None
    intervals: dict[str, tuple[float, float]]
    false_alarms: list[str]
    missed: list[str]


def wilson(count: int, total: int) -> Rate | None:
    """The share `count` of `total` with Wilson's interval, which holds for small counts too."""
    if not total:
        return None
    return Rate(count / total, *wilson_interval(count / total, total))


def agreement_in(store: Store, label: str, among: RunFilter) -> list[Agreement]:
    """As `agreement`, for the runs of a store."""
    values = (row.group for row in store.stats(f"label.{label}", among) if row.group is not None)
    labelled = (store.find(replace(among, label=among.label | {label: value})) for value in values)
    runs = tracked(chain.from_iterable(labelled), "Reading labels")
    return agreement(((run, store.verdicts(run)) for run in runs), label)


def agreement(runs: Iterable[tuple[Trajectory, list[Verdict]]], label: str) -> list[Agreement]:
    """A row for each check and judge, and one for the rules together.

    Only runs on which `label` is good or bad count, and no run that was a judge's example counts for it.
    """
    said: dict[tuple[str, str | None], dict[str, str]] = {}
    is_bad: dict[str, bool] = {}
    examples: dict[str, set[str]] = {}
    for run, verdicts in runs:
        for judgement in run.judgements:
            examples.setdefault(judgement.judge, set()).update(judgement.examples)
        if goods := {each.good for each in run.current_labels() if each.name == label} - {None}:
            is_bad[run.run_id] = not all(goods)
            has_alarm = any(each.verdict == "fail" and each.model is None for each in verdicts)
            said.setdefault((ANY_RULE, None), {})[run.run_id] = "fail" if has_alarm else "pass"
            for each in verdicts:
                said.setdefault((each.check, each.model), {})[run.run_id] = each.verdict
    return [
        _row(
            check,
            model,
            {id_: v for id_, v in by_run.items() if digest(id_) not in examples.get(check, ())},
            is_bad,
        )
        for (check, model), by_run in sorted(said.items(), key=lambda pair: pair[0][1] is None)
    ]


def _row(check: str, model: str | None, verdicts: dict[str, str], is_bad: dict[str, bool]) -> Agreement:
    pairs = [(verdict == "fail", is_bad[run_id]) for run_id, verdict in verdicts.items()]
    caught, bad_runs = pairs.count((True, True)), sum(bad for _, bad in pairs)
    rates = {
        "precision": wilson(caught, sum(alarm for alarm, _ in pairs)),
        "recall": wilson(caught, bad_runs),
        "balanced_accuracy": balanced_accuracy(pairs),
    }
    return Agreement(
        check=check,
        model=model,
        runs=len(verdicts),
        bad_runs=bad_runs,
        unknown=sum(verdict == "unknown" for verdict in verdicts.values()),
        **{name: rate.value if rate else None for name, rate in rates.items()},
        intervals={name: (rate.low, rate.high) for name, rate in rates.items() if rate},
        false_alarms=[id_ for id_, verdict in verdicts.items() if verdict == "fail" and not is_bad[id_]],
        missed=[id_ for id_, verdict in verdicts.items() if verdict != "fail" and is_bad[id_]],
    )


def balanced_accuracy(pairs: list[tuple[bool, bool]]) -> Rate | None:
    """The mean of recall and specificity, from whether each run raised an alarm and whether it is bad.

    Their distances to each bound add as squares, which is Newcombe's method.
    """
    counts = Counter(pairs)
    one, other = (wilson(counts[bad, bad], counts[bad, bad] + counts[not bad, bad]) for bad in (True, False))
    if one is None or other is None:
        return None
    value = (one.value + other.value) / 2
    below = math.hypot(one.value - one.low, other.value - other.low) / 2
    above = math.hypot(one.high - one.value, other.high - other.value) / 2
    return Rate(value, value - below, value + above)
