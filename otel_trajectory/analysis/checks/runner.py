"""Runs the built-in checks and users' own on a trajectory."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import chain, count
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.structs import replace

from otel_trajectory.analysis.checks.budget import within_budget
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, joined_reasons
from otel_trajectory.analysis.checks.error_as_evidence import error_as_evidence
from otel_trajectory.analysis.checks.grounded import grounded
from otel_trajectory.analysis.checks.irreversible import irreversible_justified
from otel_trajectory.analysis.checks.retry_masked import retry_masked
from otel_trajectory.analysis.checks.silent_subagent_failure import silent_subagent_failure
from otel_trajectory.analysis.checks.stale_data import stale_data
from otel_trajectory.analysis.checks.stopped_well import stopped_well
from otel_trajectory.analysis.outcome import judges_verdicts
from otel_trajectory.errors import ConfigurationError, ErrorBoundary
from otel_trajectory.model.query import JUDGES, Verdict, encodable
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.settings import Settings, load_settings

UserCheck = Callable[[Trajectory], Any]
CheckSelection = Iterable[str | UserCheck] | str | UserCheck | None
RunUserCheck = Callable[[str, UserCheck, Trajectory], Verdict]
_BoundCheck = Callable[[CheckContext, RunUserCheck], CheckResult | Verdict]

CRASHED = "The check crashed"

BUILT_IN = {
    rule.__name__: rule
    for rule in (
        grounded,
        within_budget,
        stopped_well,
        irreversible_justified,
        error_as_evidence,
        retry_masked,
        silent_subagent_failure,
        stale_data,
    )
}
# Of the checks that see one fault, the first here has the sentence that says most.
_REPORTING_ORDER = (
    silent_subagent_failure,
    error_as_evidence,
    grounded,
    irreversible_justified,
    stopped_well,
    within_budget,
    retry_masked,
    stale_data,
)
_VERDICTS = ("pass", "warn", "fail", "unknown")
_boundary = ErrorBoundary("running a built-in check")


def check(
    trajectory: Trajectory, checks: CheckSelection = None, *, settings: Settings | None = None
) -> list[Verdict]:
    """One verdict for each of `checks`: by default the built-in ones, then those of the `checks` setting.

    What judges have said of the run follows these.

    A check is given by name, as `module:function`, or as a function of the trajectory. Such a function may
    return a bool, a verdict word, `(word, reason)`, `(word, reason, steps)` or a `Verdict`, or it may assert.
    One that crashes gives `unknown`, and the others still run. An unknown name is a `ConfigurationError`.

    A check with nothing to examine gives `pass` with `examined` false. When several checks see one fault they
    all fail, but one gives the sentence and the others name it in `same_as`. A run that is still going can
    fail a check, and passes none.
    """
    return Checker(checks, settings or load_settings()).run(trajectory)


class Checker:
    """A selection of checks to run on any number of runs. A user's own replaces a built-in of its name."""

    def __init__(self, checks: CheckSelection, settings: Settings, *, skip: Iterable[str] = ()) -> None:
        known = _known_checks(settings)
        items = [checks] if isinstance(checks, str) or callable(checks) else checks
        items, skip = None if items is None else list(items), list(skip)
        self._judges = None if items is None else _judges_in(items)
        self._skipped_judges = _judges_in(skip)
        chosen = known if items is None else _by_name([i for i in items if not _is_judge(i)], known)
        skipped = _by_name([item for item in skip if not _is_judge(item)], known)
        self._checks = {name: bound for name, bound in chosen.items() if name not in skipped}
        self._settings = settings

    def run(self, trajectory: Trajectory, run_own: RunUserCheck | None = None) -> list[Verdict]:
        """The verdicts. `run_own` stands in for `run_user_check`, as a store's does to keep its results."""
        context = CheckContext(trajectory, self._settings)
        results = {name: bound(context, run_own or run_user_check) for name, bound in self._checks.items()}
        verdicts = _built_in_verdicts(
            context, {name: r for name, r in results.items() if isinstance(r, CheckResult)}
        )
        checked = [
            result if isinstance(result, Verdict) else verdicts[name] for name, result in results.items()
        ]
        return checked + self._judged(trajectory)

    def _judged(self, trajectory: Trajectory) -> list[Verdict]:
        """The stored verdicts of the chosen judges, or of all that have read the run. No model is asked."""
        stored = {verdict.check: verdict for verdict in judges_verdicts(trajectory)}
        return [
            stored.get(name)
            or Verdict(trajectory.run_id, name, "unknown", "This judge has not read the run.")
            for name in (stored if self._judges is None else self._judges)
            if name not in self._skipped_judges and name not in self._checks
        ]


def _is_judge(item: Any) -> bool:
    return isinstance(item, str) and (item in JUDGES or item.endswith(".md"))


def _judges_in(items: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(PurePath(item).stem for item in items if _is_judge(item)))


def require_check(name: str, settings: Settings) -> None:
    """Refuse a name that is neither built in nor in the settings. It is never taken for code to load."""
    known = [*_known_checks(settings), *_judges_in([*JUDGES, *settings.judges])]
    if name not in known:
        raise ConfigurationError(f"There is no check {name!r}. Choose from {', '.join(known)}.")


def _known_checks(settings: Settings) -> dict[str, _BoundCheck]:
    built_in: dict[str, _BoundCheck] = {name: partial(_run_built_in, name) for name in BUILT_IN}
    return built_in | _by_name(settings.checks, built_in)


def _by_name(items: Iterable[Any], known: dict[str, _BoundCheck]) -> dict[str, _BoundCheck]:
    """The checks that `items` select, by name. A repeated function name gets a number."""
    bound: dict[str, _BoundCheck] = {}
    for item in items:
        if isinstance(item, str) and item in known:
            bound[item] = known[item]
            continue
        function = load_settings(checks=[item]).checks[0] if isinstance(item, str) else item
        if not callable(function):
            raise ConfigurationError(
                f"There is no check {item!r}. Choose from {', '.join(known)}, or give module:function."
            )
        named = function.func if isinstance(function, partial) else function
        stem = getattr(named, "__name__", type(function).__name__)
        name = next(each for each in chain([stem], (f"{stem} {n}" for n in count(2))) if each not in bound)
        bound[name] = partial(_run_own, name, function)
    return bound


def _run_own(name: str, function: UserCheck, context: CheckContext, run_own: RunUserCheck) -> Verdict:
    return run_own(name, function, context.trajectory)


def _run_built_in(name: str, context: CheckContext, _: RunUserCheck) -> CheckResult:
    with _boundary:
        return BUILT_IN[name](context)
    return CheckResult("unknown", "The check could not read this run.")


def _built_in_verdicts(context: CheckContext, results: dict[str, CheckResult]) -> dict[str, Verdict]:
    """The verdicts, with each fault in the reason of one. One left with nothing of its own gets `same_as`."""
    names = [rule.__name__ for rule in _REPORTING_ORDER if rule.__name__ in results]
    reported_by: dict[Hashable, str] = {}
    verdicts = {}
    for name in sorted(names, key=lambda name: results[name].verdict != "fail"):
        result, same_as, own = results[name], None, []
        for part in result.parts if result.verdict in ("fail", "warn") else ():
            if part.faults and all(fault in reported_by for fault in part.faults):
                same_as = reported_by[part.faults[0]]
            else:
                own.append(part)
                reported_by.update({fault: name for fault in part.faults if fault not in reported_by})
        reason = joined_reasons(own) if own else result.reason
        verdict = _verdict(context.trajectory, name, result.verdict, reason, result.steps)
        verdicts[name] = replace(verdict, examined=result.examined, same_as=None if own else same_as)
    return verdicts


def run_user_check(name: str, function: UserCheck, run: Trajectory) -> Verdict:
    if inspect.iscoroutinefunction(function):
        return _verdict(run, name, "unknown", "A check must be a plain function, and this one is async.")
    try:
        return _verdict(run, name, *_normalized(function(run)))
    except AssertionError as error:
        return _verdict(run, name, "fail", str(error) or "An assertion failed.")
    except (Exception, SystemExit) as error:
        return _verdict(run, name, "unknown", f"{CRASHED}: {type(error).__name__}: {error}")


def _normalized(result: Any) -> tuple[Any, ...]:
    """A user's check's return value as `(verdict, reason)` or `(verdict, reason, steps)`."""
    match result:
        case Verdict():
            return _normalized((result.verdict, result.reason, result.steps))
        case None | True:
            return "pass", "The check found nothing wrong."
        case False:
            return "fail", "The check returned False."
        case str() if result in _VERDICTS:
            return result, f"The check returned {result}."
        case (bool() as passed, str() as reason, *steps):
            return "pass" if passed else "fail", reason, *steps
        case (str() as word, str(), *_) if word in _VERDICTS:
            return tuple(result)
    raise TypeError(f"it returned {result!r:.60}, not a bool, a verdict word or (word, reason, steps)")


def _verdict(run: Trajectory, name: str, word: Any, reason: str, steps: Iterable[Any] = ()) -> Verdict:
    ids = list(dict.fromkeys(getattr(step, "id", step) for step in steps if step is not None))
    reason = encodable(reason)  # a lone surrogate could not be stored or printed
    return Verdict(run.run_id, name, word, reason, msgspec.convert(ids, tuple[str, ...]))
