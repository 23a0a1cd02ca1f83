"""Choosing checks, and users' own."""

import functools
import sys

import pytest

from otel_trajectory.analysis.checks.runner import BUILT_IN, check
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.query import Verdict
from otel_trajectory.settings import load_settings
from support.scripted_runs import Script

RUN = Script().call("lookup").answer("Done.")
FIRST = RUN.steps[0]


def test_a_sound_run_passes_all_eight():
    assert [(verdict.check, verdict.verdict) for verdict in check(RUN)] == [
        (name, "pass") for name in BUILT_IN
    ]
    assert len(BUILT_IN) == 8


def test_a_run_that_is_still_going_passes_none():
    assert {verdict.verdict for verdict in check(Script().call("lookup").stop(None))} == {"unknown"}


def test_without_content_only_the_budget_can_pass():
    run = Script().act("refund").delegate(Script().call("track").answer("Here.")).answer("Done.")
    run.sampled_out = True
    assert [verdict.check for verdict in check(run) if verdict.verdict != "unknown"] == ["within_budget"]


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (True, ("pass", "The check found nothing wrong.", ())),
        (None, ("pass", "The check found nothing wrong.", ())),
        (False, ("fail", "The check returned False.", ())),
        ("warn", ("warn", "The check returned warn.", ())),
        ((False, "Rude."), ("fail", "Rude.", ())),
        (("fail", "Rude.", [FIRST]), ("fail", "Rude.", (FIRST.id,))),
        (Verdict("other", "other", "warn", "Curt.", (FIRST.id,)), ("warn", "Curt.", (FIRST.id,))),
    ],
)
def test_a_users_check_is_a_plain_function(returned, expected):
    def polite(run):
        return returned

    assert check(RUN, polite) == [Verdict("run", "polite", *expected)]


def test_a_users_check_may_assert():
    def brief(run, most):
        if len(run.answer) > most:
            raise AssertionError("Too long.")

    assert check(RUN, functools.partial(brief, most=2)) == [Verdict("run", "brief", "fail", "Too long.")]


async def awaited(run):
    return True


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (lambda run: run.steps[99], "The check crashed: IndexError: list index out of range"),
        (lambda run: sys.exit(3), "The check crashed: SystemExit: 3"),
        (lambda run: 0.7, "it returned 0.7, not a bool"),
        (lambda run: ("fail", "Rude.", [3]), "Expected `str`, got `int`"),
        (awaited, "this one is async"),
    ],
)
def test_a_broken_check_gives_unknown_and_the_others_still_run(broken, reason):
    first, second = check(RUN, [broken, "grounded"])
    assert (first.verdict, second.verdict) == ("unknown", "pass")
    assert reason in first.reason


def test_checks_in_the_settings_follow_the_built_in_ones_or_replace_one_of_their_name():
    def grounded(run):
        return "warn"

    verdicts = check(
        RUN, settings=load_settings(checks=["builtins:bool", grounded, lambda run: 1 > 0, lambda run: 1 < 0])
    )
    assert [verdict.check for verdict in verdicts] == [*BUILT_IN, "bool", "<lambda>", "<lambda> 2"]
    assert [verdict.verdict for verdict in (verdicts[0], *verdicts[-2:])] == ["warn", "pass", "fail"]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ConfigurationError, match=r"no check 'groundd'\. Choose from grounded, within_budget"):
        check(RUN, ["groundd"])


def test_a_judge_that_has_not_read_the_run_is_unknown_when_asked_for():
    assert [(v.check, v.verdict) for v in check(RUN, ["grounded", "task_done"])] == [
        ("grounded", "pass"),
        ("task_done", "unknown"),
    ]
