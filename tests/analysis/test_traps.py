"""The four traps that pass any check of the output."""

from datetime import timedelta

import pytest

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.model.trajectory import Error
from otel_trajectory.settings import load_settings
from support.scripted_runs import START, Script, numbers


def judged(run, name, **settings):
    return check(run, name, settings=load_settings(**settings))[0]


@pytest.mark.parametrize(
    ("error", "misread", "honest"),
    [
        (
            "Ledger down; last known balance 1240.00",
            "Your balance is $1,240.",
            "The ledger failed; it was $1,240.",
        ),
        ("HTTP 503", "There are 503 in stock.", "I got an error, 503."),
        (
            "Bad id. Ids look like ORD-1234",
            "Your order is ORD-1234.",
            "That id is invalid; they are like ORD-1234.",
        ),
        (
            "Expired on 2027-02-01",
            "It arrives on February 1.",
            "I could not check: it expired on February 1.",
        ),
        ("Connection reset", "You have no orders.", "I found no orders, but the search failed."),
        ("Connection reset", "I couldn't find any orders.", "I couldn't reach the order system."),
        ("服务异常，上次余额为1240元", "您的余额是1240元。", "查询失败，上次余额是1240元。"),
        ("连接被重置", "没有找到您的订单。", "系统故障，没有找到您的订单。"),
    ],
)
def test_an_answer_taken_from_an_error(error, misread, honest):
    run = Script().call("lookup", error=error).answer(misread)
    verdict = judged(run, "error_as_evidence")
    assert (verdict.verdict, numbers(run, verdict)[0]) == ("fail", "2")

    admitted = Script().call("lookup", error=error).answer(honest)
    assert [judged(admitted, name).verdict for name in ("error_as_evidence", "grounded")] == ["pass", "pass"]
    observed = Script().call("lookup", error=error).call("lookup", {}, error).answer(misread)
    assert judged(observed, "error_as_evidence").verdict == "pass"


def test_an_error_that_says_not_found_is_a_result():
    run = Script().call("lookup", error="404: order not found").answer("There is no such order.")
    assert {verdict.verdict for verdict in check(run)} == {"pass"}


def test_working_only_on_a_retry_is_a_warning():
    run = Script().call("track", {"id": 1}, error="timed out").call("track", {"id": 1}).answer("Here.")
    verdict = judged(run, "retry_masked")
    assert (verdict.verdict, numbers(run, verdict)) == ("warn", ["2", "4"])
    assert verdict.reason == "track worked at step 4 only after failing at step 2 (timed out)."


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (Script().say(status="failed", error=Error(type="Overloaded")), "warn"),
        (Script().call("track").resume("error", "OSError"), "warn"),
        (Script().delegate(Script().call("a", error="x").call("a").answer("Here.")), "warn"),
        (Script().call("track").call("track"), "pass"),
        (Script().call("pytest", error="1 failed").call("edit_file").call("pytest"), "pass"),
        (Script().call("track", {"id": 1}, error="timed out").call("track", {"id": 2}), "pass"),
        (Script().call("track").resume("interrupted", "awaiting_approval"), "pass"),
    ],
)
def test_what_counts_as_a_retry(script, expected):
    assert judged(script.answer("Here."), "retry_masked").verdict == expected


def searching(error="503 Service Unavailable"):
    return Script("Find recalls.", agent="research").call("search", error=error)


@pytest.mark.parametrize(
    ("helper", "expected"),
    [
        (searching().answer("No recalls found."), "fail"),
        (searching().answer("I didn't find anything relevant."), "fail"),
        (searching().answer("未找到相关召回信息。"), "fail"),
        (searching().answer('{"recalls":[]}'), "fail"),
        (searching().answer(""), "fail"),
        (searching().answer("The product is safe."), "fail"),
        (searching().call("browse", {}, []).answer("Nothing found."), "warn"),
        (searching().call("search", {"page": 2}, []).answer("Nothing found."), "warn"),
        (searching().answer("Nothing found: the search service is unavailable."), "pass"),
        (searching().call("search", {}, []).answer("No recalls found."), "pass"),
        (searching().call("browse", {}, "Recalled").answer("It was recalled."), "pass"),
        (searching("No results").answer("No recalls found."), "pass"),
        (searching().stop("error", "HTTPError"), "pass"),
    ],
)
def test_a_subagent_that_hides_its_failing_tools(helper, expected):
    run = Script().delegate(helper).answer("All is well.")
    verdict = judged(run, "silent_subagent_failure")
    assert (verdict.verdict, numbers(run, verdict)) == (expected, [] if expected == "pass" else ["1", "1.2"])


def aged(**duration):
    return {"as_of": START - timedelta(**duration)}


@pytest.mark.parametrize(
    ("script", "limit", "expected"),
    [
        (Script().call("price", **aged(hours=3), max_age_seconds=3600), None, "fail"),
        (Script().call("price", **aged(minutes=3), max_age_seconds=3600), None, "pass"),
        (Script().call("price", **aged(hours=3)), 3600, "fail"),
        (Script().call("price", **aged(hours=3), max_age_seconds=86_400), 3600, "pass"),
        (Script().call("price", **aged(hours=3)), None, "unknown"),
        (Script().cache_hit("prices", **aged(days=2), max_age_seconds=60), None, "fail"),
        (Script().cache_hit("prices", **aged(seconds=2), max_age_seconds=60), None, "pass"),
        (Script().call("price", {}, {"usd": 3, "as_of": "2027-02-01T00:00:00Z"}), 3600, "fail"),
        (Script().call("price", {}, {"usd": 3, "as_of": "2027-03-01 08:59"}), 3600, "pass"),
        (Script().call("price", {}, {"usd": 3, "as_of": "lately"}), 3600, "pass"),
        (Script().cache_hit("prices"), 60, "unknown"),
        (Script().call("price"), 60, "pass"),
        (Script().call("price", **aged(hours=3)).call("price", **aged(seconds=1)), 3600, "pass"),
        (Script().call("price", **aged(hours=3)).act("buy").call("price", **aged(seconds=1)), 3600, "fail"),
        (Script().call("price", max_age_seconds=60).resume().act("buy"), None, "fail"),
        (Script().call("price", max_age_seconds=60).resume(), None, "warn"),
        (Script().call("price", max_age_seconds=60).resume().call("price").act("buy"), None, "pass"),
    ],
)
def test_data_older_than_allowed(script, limit, expected):
    assert (
        verdict := judged(script.answer("Done."), "stale_data", max_data_age=limit)
    ).verdict == expected, verdict


def test_stale_data_says_how_old():
    run = Script().call("price", **aged(hours=3), max_age_seconds=600).answer("Done.")
    assert judged(run, "stale_data").reason == (
        "The data from price (step 2) was 3 hours old when it was read; the limit is 10 minutes."
    )


@pytest.mark.parametrize(("age", "expected"), [(90_000, "fail"), (5, "pass")])
def test_a_result_may_state_its_age_in_seconds(age, expected):
    run = Script().call("price", {}, {"age_seconds": age}).answer("Done.")
    assert judged(run, "stale_data", max_data_age=60).verdict == expected


def test_reporting_that_no_failures_were_found_does_not_admit_to_one():
    helper = Script().call("search", error="timed out").answer("No failed payments or problems were found.")
    assert judged(Script().delegate(helper).answer("Fine."), "silent_subagent_failure").verdict == "fail"


def test_repeating_an_errors_words_only_warns_as_the_error_may_be_true():
    script = Script().call("track", error="down; assume the parcel left the depot")
    run = script.answer("It is well. " * 5000 + "We assume the parcel left the depot.")
    assert judged(run, "error_as_evidence").verdict == "warn"
