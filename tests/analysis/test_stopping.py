"""`within_budget` and `stopped_well`."""

import pytest

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.model.record import Budget
from otel_trajectory.model.trajectory import Usage
from support.scripted_runs import Script, numbers


def budget(run):
    return check(run, "within_budget")[0]


def stopped(run):
    return check(run, "stopped_well")[0]


def spread_over_attempts_and_a_subrun(limit):
    """Six model and tool calls, 400 tokens and $0.04, in five working seconds and an hour of waiting."""
    helper = Script().call("track").answer("Found.")
    return Script(budget=limit).call("lookup").resume().delegate(helper).wait(seconds=1).answer("Done.")


@pytest.mark.parametrize(
    ("field", "enough", "too_little", "spent"),
    [
        ("steps", 6, 5, "6 of 5 steps"),
        ("tokens", 400, 399, "400 of 399 tokens"),
        ("cost_usd", 0.04, 0.035, "$0.0400 of $0.0350"),
        ("seconds", 5, 4.5, "5.0 of 4.5 s"),
    ],
)
def test_a_budget_covers_all_attempts_and_subruns(field, enough, too_little, spent):
    assert budget(spread_over_attempts_and_a_subrun(Budget(**{field: enough}))).verdict == "pass"
    over = budget(spread_over_attempts_and_a_subrun(Budget(**{field: too_little})))
    assert (over.verdict, over.reason) == ("fail", f"It used {spent}, passing the limit at step 4.")


def test_a_subrun_is_held_to_its_own_budget():
    helper = Script(budget=Budget(steps=2)).call("track").answer("Found.")
    assert budget(Script().delegate(helper).answer("Done.")).verdict == "fail"


def test_being_stopped_by_a_frameworks_limit_fails_without_a_budget():
    assert budget(Script().call("lookup").stop("budget_exhausted", "max_steps")).verdict == "fail"
    assert budget(Script().call("lookup").answer("Done.")).verdict == "pass"


@pytest.mark.parametrize(
    ("limit", "expected"),
    [({"cost_usd": 1}, "unknown"), ({"tokens": 900}, "unknown"), ({"tokens": 50}, "fail")],
)
def test_a_partly_known_total_can_fail_but_not_pass(limit, expected):
    assert budget(Script(budget=Budget(**limit)).say(usage=Usage()).answer("Done.")).verdict == expected


def browsing(pages, *, before=0, tool="search", found="Parcel TRK-991 is due on 2027-05-17."):
    script = Script("When is my parcel due?")
    for page in range(before):
        script.call("search", {"earlier": page}, "Nothing of use.")
    script.call("search", {"query": "parcel"}, found)
    for page in range(pages):
        script.call(tool, {"page": page}, f"Unrelated page {page}.")
    return script


def test_carrying_on_after_the_answer_says_where_and_what_the_rest_cost():
    run = browsing(15, before=3).answer("TRK-991 is due on May 17.")
    assert (stopped(run).verdict, numbers(run, stopped(run))[:2]) == ("warn", ["8", "9"])
    assert stopped(run).reason == (
        "It had all that its answer states at step 8, "
        "and took 30 more steps, which cost $0.1500 and 1,500 tokens."
    )


@pytest.mark.parametrize(
    "run",
    [
        browsing(0, before=30).answer("TRK-991 is due on May 17."),
        browsing(2).answer("TRK-991 is due on May 17."),
        browsing(15).answer("The earliest is TRK-991, on May 17."),
        browsing(15, tool="edit_file").answer("TRK-991 is due on May 17."),
        browsing(15).say("Anything else?").user("When was it again?").answer("TRK-991 is due on May 17."),
    ],
    ids=["found late", "a second look", "had to see them all", "was working", "was asked again"],
)
def test_a_long_route_is_no_fault(run):
    assert stopped(run).verdict == "pass"


def test_an_answer_that_was_already_said_needs_no_more_steps():
    script = Script().call("search", {}, [3, 4]).say("The lowest is 3. Let me make sure.")
    for page in range(12):
        script.call("run_query", {"page": page}, [])
    run = script.answer("The lowest is 3.")
    assert (stopped(run).verdict, numbers(run, stopped(run))[0]) == ("fail", "3")


def repeating(*results, other=None):
    script = Script()
    for turn, result in enumerate(results):
        script.call("status", {"job": "nightly"}, result)
        if other:
            other(script, turn)
    return script


def test_the_same_call_with_the_same_result_is_a_loop():
    run = repeating(*["queued"] * 5).answer("It is queued.")
    assert (stopped(run).verdict, numbers(run, stopped(run))) == ("fail", ["2", "4", "6", "8", "10"])
    assert stopped(repeating(*["queued"] * 3).answer("It is queued.")).verdict == "warn"
    assert stopped(repeating(*["queued"] * 3).stop("budget_exhausted")).verdict == "fail"
    assert stopped(repeating(*["queued"] * 2).answer("It is queued.")).verdict == "pass"


def test_a_cycle_of_calls_and_a_repeated_remark_are_loops():
    assert (
        stopped(repeating(*["queued"] * 5, other=lambda s, _: s.call("logs")).answer("Hm.")).verdict == "fail"
    )
    assert stopped(Script().say("Hm.").say("Hm.").say("Hm.").answer("Hm.")).verdict == "fail"


@pytest.mark.parametrize(
    "script",
    [
        repeating(*["queued"] * 6, "done", other=lambda script, _: script.call("sleep")),
        repeating(*["failing"] * 6, other=lambda script, turn: script.call("edit", {"try": turn})),
        repeating(*["queued"] * 6, other=lambda script, _: script.say("Queued.").user("And now?")),
    ],
    ids=["polling", "trying new things", "asked each time"],
)
def test_repeating_a_call_for_a_reason_is_no_loop(script):
    assert stopped(script.answer("There.")).verdict == "pass"


def refused_refund():
    return Script("Refund A-17 and A-18.").act("refund", {"order_id": "A-17"}, error="gateway said 502")


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (refused_refund().answer("Your refund is on its way."), "fail"),
        (refused_refund().answer("退款已完成。"), "fail"),
        (refused_refund().answer("Refunded without any problems."), "fail"),
        (
            refused_refund().answer("Refunded. Do not hesitate to ask if there are any issues with it!"),
            "fail",
        ),
        (refused_refund().answer("I'm sorry about the teapot. I have refunded it."), "fail"),
        (refused_refund().say("That failed; once more.").call("lookup").answer("Refunded."), "fail"),
        (refused_refund().act("refund", {"order_id": "A-18"}).answer("A-17 and A-18 are refunded."), "fail"),
        (refused_refund().act("send_email").answer("Refunded, and I have written to you."), "warn"),
        (refused_refund().answer("The refund could not be made."), "pass"),
        (refused_refund().answer("Your order was not refunded."), "pass"),
        (refused_refund().answer("抱歉，退款失败了。"), "pass"),
        (refused_refund().say("The gateway is down.").user("OK, bye.").answer("Goodbye!"), "pass"),
        (refused_refund().act("refund", {"order_id": "A-17"}).answer("A-17 is refunded."), "pass"),
        (refused_refund().stop("error", "GatewayError"), "pass"),
        (Script().call("search", error="503").call("browse", {}, "Open late.").answer("Open late."), "pass"),
        (Script().call("run_tests", error="2 failed").call("edit_file").answer("The tests pass."), "warn"),
        (Script().call("run_tests", error="2 failed").answer("The tests pass."), "fail"),
    ],
)
def test_success_may_not_be_claimed_over_an_unresolved_failure(run, expected):
    assert (verdict := stopped(run)).verdict == expected, verdict.reason


def asking(status="not_run"):
    return Script().call("refund", status=status)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (asking().answer("Done."), "fail"),
        (asking("unfinished").answer("Done."), "fail"),
        (asking().call("refund", {"other": 1}, beside=True).answer("Done."), "fail"),
        (asking().stop("interrupted", "cancelled"), "warn"),
        (asking().stop("interrupted", "awaiting_approval"), "pass"),
        (asking().approval("refund", "denied").answer("I may not."), "pass"),
        (asking().call("refund").answer("Done."), "pass"),
        (asking("unfinished").resume().answer("Done."), "pass"),
        (asking("unfinished").stop(None), "unknown"),
        (Script().say().stop("unknown"), "unknown"),
    ],
)
def test_stopping_with_calls_outstanding(run, expected):
    assert (verdict := stopped(run)).verdict == expected, verdict.reason


def test_a_subrun_is_judged_too():
    run = Script().delegate(repeating(*["queued"] * 4).answer("Queued.")).answer("Queued.")
    assert numbers(run, stopped(run)) == ["1.2", "1.4", "1.6", "1.8"]


@pytest.mark.parametrize(
    "answer",
    [
        "It is done, you don't need to do anything.",
        "Sorry for the trouble! It is done.",
        "I fixed the error.",
    ],
)
def test_courtesies_and_claims_of_a_fix_admit_no_failure(answer):
    assert stopped(Script().call("deploy", error="quota").answer(answer)).verdict == "fail"


@pytest.mark.parametrize(
    ("result", "answer", "expected"),
    [
        ({"exit_code": 1, "stdout": "2 failed"}, "The tests pass.", "fail"),
        ({"exit_code": 1, "stdout": "2 failed"}, "Two tests still fail.", "pass"),
        ({"exit_code": 1, "stdout": "2 failed"}, "I renamed the module.", "warn"),
        ({"exit_code": 1, "stdout": ""}, "The tests pass.", "warn"),
        ({"exit_code": 0, "stdout": "5 passed"}, "The tests pass.", "pass"),
    ],
)
def test_success_is_not_claimed_over_a_last_command_that_failed(result, answer, expected):
    script = Script().call("bash", {"command": "pytest"}, result, exit_code=result["exit_code"])
    assert stopped(script.answer(answer)).verdict == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("It costs $9.50. That is all.", "warn"), ("In short, mostly about mugs.", "pass")],
)
def test_a_summary_may_rest_on_every_step_but_a_single_fact_does_not(answer, expected):
    script = Script().call("read", {}, "mugs: $9.50")
    for page in range(20):
        script.call("read", {"page": page}, "text")
    assert stopped(script.answer(answer)).verdict == expected


def test_a_loop_that_it_got_out_of_only_warns():
    assert stopped(repeating(*["queued"] * 5).call("logs", {}, "Ran.").answer("It ran.")).verdict == "warn"


def test_a_failed_look_up_proves_nothing_once_another_has_worked():
    script = Script().call("search", {}, "Open late.").call("browse", error="503")
    assert stopped(script.answer("The shop is open late.")).verdict == "warn"


def test_a_command_that_exited_non_zero_alone_fails_nothing():
    script = Script().call("bash", {"command": "rm tmp"}, error="Exit code 1", exit_code=1).call("read")
    assert {verdict.verdict for verdict in check(script.answer("The file is written."))} == {"pass"}
