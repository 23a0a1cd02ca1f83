"""Failure classes."""

import pytest

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.failures import failure_class, message_template
from otel_trajectory.model.trajectory import Error
from support.scripted_runs import Script


@pytest.mark.parametrize(
    ("one", "other", "folded"),
    [
        ("Order A-17 not found", "Order W2378156 not found.", "Order # not found"),
        ("timed out after 3.5s", "timed out after 30s", "timed out after #"),
        ("no file '/tmp/a b.txt'", "no file /var/x.py", "no file #"),
        ("can't reach https://a.test/1", "can't reach https://b.test", "can't reach #"),
        ("bad [email:ab12:0123456789ab]", "bad [email:ab12:ba9876543210]", "bad #"),
        ("unknown ids 1, 2, 3", "unknown ids 7", "unknown ids #"),
        ("订单A-17不存在", "订单DD2027不存在。", "订单#不存在"),
        (
            '{"error": {"message": "quota 5 used"}}',
            "Traceback (most...\n  File 'x'\nquota 9 used",
            "quota # used",
        ),
    ],
)
def test_ids_and_numbers_are_folded_away(one, other, folded):
    assert message_template(one) == message_template(other) == folded


def labelled(run):
    return run.model_copy(update={"labels": {"outcome": "fail"}})


def broken_helper():
    return Script(agent="shipping").call("track", error="parcel 12 timed out")


OVERLOADED = {"status": "failed", "error": Error(type="Overloaded", message="try in 20s")}


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (Script().call("lookup").answer("Done."), None),
        (Script().call("lookup", error="down").call("lookup").answer("Done."), None),
        (Script().call("lookup", error="down").stop(None), None),
        (Script().stop("interrupted", "awaiting_approval"), None),
        (
            Script().call("lookup", error="A-17 is locked").stop("error", "Gave up"),
            "tool lookup: # is locked",
        ),
        (Script().call("geo", {"city": "Porto"}, error="no Porto here").stop("error"), "tool geo: no # here"),
        (Script().call("a", error="first").call("b", error="second").stop("error"), "tool a: first"),
        (Script().call("a", error="bad").call("b", beside=True).stop("error"), "tool a: bad"),
        (
            Script().call("a", error="bad").say(**OVERLOADED).stop("error", "Overloaded"),
            "model: Overloaded: try in #",
        ),
        (Script().call("a", error="old").call("b").stop("error", "KeyError", "'sku'"), "error: KeyError: #"),
        (Script().tool("a", error="old").tool("b").stop("error", "KeyError"), "error: KeyError"),
        (Script().call("lookup").stop("error", "abandoned"), "abandoned"),
        (Script().call("lookup").stop("budget_exhausted", "max_steps"), "limit: max_steps"),
        (Script().call("a", error="down").call("a", error="down").stop("budget_exhausted"), "tool a: down"),
        (
            Script().delegate(broken_helper().stop("error")).stop("error"),
            "sub-run shipping: tool track: parcel # timed out",
        ),
        (
            Script()
            .delegate(Script(agent="outer").delegate(broken_helper().stop("error")).stop("error"))
            .stop("error"),
            "sub-run shipping: tool track: parcel # timed out",
        ),
        (
            Script().delegate(broken_helper().answer("Nothing found.")).answer("There is none."),
            "sub-run shipping: tool track: parcel # timed out",
        ),
        (Script(tools=["lookup"]).answer("It costs $12."), "check grounded"),
        (Script().call("refund", error="gateway 12 down").answer("Refunded."), "tool refund: gateway # down"),
        (labelled(Script().call("lookup").answer("Done.")), "label outcome"),
        (labelled(Script().call("book", error="no seats").answer("I cannot.")), "tool book: no seats"),
    ],
)
def test_a_failed_run_is_classed_by_its_first_cause(run, expected):
    assert failure_class(run, check(run)) == expected
