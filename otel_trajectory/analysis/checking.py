"""Run checks, built-in and users' own, on a trajectory."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec

from otel_trajectory.analysis.checks.budget import within_budget
from otel_trajectory.analysis.inspection import Finding, Inspection
from otel_trajectory.errors import Boundary, ConfigurationError
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.model.verdict import Verdict
from otel_trajectory.settings import Settings, load_settings

UserCheck = Callable[[Trajectory], Any]
Judge = Callable[[Inspection], Verdict]

BUILT_IN = {rule.__name__: rule for rule in (within_budget,)}
_WORDS = ("pass", "warn", "fail", "unknown")
_boundary = Boundary("running a built-in check")


def check(
    trajectory: Trajectory,
    checks: Iterable[str | UserCheck] | str | UserCheck | None = None,
    *,
    settings: Settings | None = None,
) -> list[Verdict]:
    """One verdict for each of `checks`: by default the built-in ones, then those of the `checks` setting.

    A check is given by name, as `module:function`, or as a function of the trajectory. Such a function may
    return a bool, a verdict word, `(word, reason)`, `(word, reason, steps)` or a `Verdict`, or it may assert.
    One that crashes gives `unknown`, and the others still run. An unknown name is a `ConfigurationError`.
    """
    settings = settings or load_settings()
    run = Inspection(trajectory, settings)
    return [judge(run) for judge in chosen_checks(checks, settings).values()]


def chosen_checks(
    checks: Iterable[str | UserCheck] | str | UserCheck | None, settings: Settings
) -> dict[str, Judge]:
    """The checks to run, by name. A user's check replaces a built-in one of the same name."""
    known: dict[str, Judge] = {name: partial(_run_built_in, name) for name in BUILT_IN}
    known |= dict(_named(item, known) for item in settings.checks)
    if checks is None:
        return known
    items = [checks] if isinstance(checks, str) or callable(checks) else list(checks)
    return dict(_named(item, known) for item in items)


def _named(item: Any, known: dict[str, Judge]) -> tuple[str, Judge]:
    if isinstance(item, str) and ":" in item:
        (item,) = load_settings(checks=[item]).checks
    if isinstance(item, str) and item in known:
        return item, known[item]
    if not callable(item):
        raise ConfigurationError(
            f"There is no check {item!r}. Choose from {', '.join(known)}, or give module:function."
        )
    name = getattr(item.func if isinstance(item, partial) else item, "__name__", type(item).__name__)
    return name, partial(_run_users, name, item)


def _run_built_in(name: str, run: Inspection) -> Verdict:
    finding = Finding("unknown", "The check could not read this run.")
    with _boundary:
        finding = BUILT_IN[name](run)
    return _verdict(run, name, *finding)


def _run_users(name: str, function: UserCheck, run: Inspection) -> Verdict:
    if inspect.iscoroutinefunction(function):
        return _verdict(run, name, "unknown", "A check must be a plain function, and this one is async.")
    try:
        return _verdict(run, name, *_understood(function(run.trajectory)))
    except AssertionError as error:
        return _verdict(run, name, "fail", str(error) or "An assertion failed.")
    except (Exception, SystemExit) as error:
        return _verdict(run, name, "unknown", f"The check crashed: {type(error).__name__}: {error}")


def _understood(result: Any) -> tuple[Any, ...]:
    match result:
        case Verdict():
            return _understood((result.verdict, result.reason, result.steps))
        case None | True:
            return "pass", "The check found nothing wrong."
        case False:
            return "fail", "The check returned False."
        case str() if result in _WORDS:
            return result, f"The check returned {result}."
        case (bool() as passed, str() as reason, *steps):
            return "pass" if passed else "fail", reason, *steps
        case (str() as word, str(), *_) if word in _WORDS:
            return tuple(result)
    raise TypeError(f"it returned {result!r:.60}, not a bool, a verdict word or (word, reason, steps)")


def _verdict(run: Inspection, name: str, word: Any, reason: str, steps: Iterable[Any] = ()) -> Verdict:
    step_ids = dict.fromkeys(getattr(step, "id", step) for step in steps)
    return Verdict(
        run.trajectory.run_id, name, word, reason, msgspec.convert(list(step_ids), tuple[str, ...])
    )
