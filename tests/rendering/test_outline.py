from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Attempt, DelegationStep, Error, ModelStep, Termination
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from support.stories import during, resumed_run, run_of, tool


def told(entries):
    return [
        f"attempt {entry.after.number}"
        if isinstance(entry, AttemptBreak)
        else f"end {entry.number}"
        if isinstance(entry, SubrunEnd)
        else entry.number
        for entry in entries
    ]


def test_breaks_and_ends_of_subruns_fall_between_the_steps():
    expected = ["1", "2", "3", "4", "attempt 2", "5", "5.1", "end 5", "6"]
    assert told(Outline(resumed_run()).entries()) == expected


def test_pages_of_any_size_add_up_to_the_whole():
    outline = Outline(resumed_run())
    for size in range(1, 9):
        pages = [told(outline.entries(start, start + size)) for start in range(0, len(outline.steps), size)]
        assert [entry for page in pages for entry in page] == told(outline.entries())


def test_nested_and_empty_subruns_close_from_the_inside_out():
    inner = DelegationStep(id="inner", run=run_of())
    run = run_of(DelegationStep(id="outer", run=run_of(inner)), tool("after"))
    assert told(Outline(run).entries()) == ["1", "1.1", "end 1.1", "end 1", "2"]


def test_an_attempt_with_no_steps_yet_still_gets_its_break():
    run = run_of(tool("t"), attempts=[Attempt(number=1), Attempt(number=2)])
    assert told(Outline(run).entries()) == ["1", "attempt 2"]


def test_overlapping_attempts_are_not_said_to_have_waited():
    second = Attempt(number=2, overlaps=[1], **during(5, 9))
    overlap = AttemptBreak(Attempt(number=1, **during(0, 8)), second)
    assert overlap.beginning == "Attempt 2 began while attempt 1 was still working."


def test_tries_at_one_call_are_counted_and_grouped_with_the_model_call_between():
    steps = [
        tool("a"),
        ModelStep(id="m"),
        tool("b", retry_of="a"),
        tool("c", retry_of="b"),
        ModelStep(id="n"),
    ]
    views = list(Outline(run_of(*steps)).entries())
    assert [view.retried for view in views] == [True, True, True, True, False]
    assert [tag.text for view in views for tag in view.tags] == [
        "try 1 of 3",
        "try 2 of 3, first at 1",
        "try 3 of 3, first at 1",
    ]


def test_an_error_that_is_also_the_result_is_told_once():
    step = tool("t", result="Error: no such order", status="failed", error=Error(message="Error: no such"))
    assert Outline(run_of(step)).view("t").parts == {"error": "Error: no such order"}


def test_results_that_are_empty_or_false_are_still_results():
    outline = Outline(run_of(tool("a", result=""), tool("b", result=0), tool("c", result=[])))
    assert [view.parts["got"] for view in outline.entries()] == ["", 0, []]


def test_the_step_to_look_at_first_is_the_earliest_at_which_a_check_failed():
    verdicts = [
        Verdict("4471", "slow", "warn", "It was slow.", ("m1",)),
        Verdict("4471", "budget", "fail", "It ran out.", ("m2",)),
        Verdict("4471", "loop", "fail", "It looped.", ("gone", "t2", "t3")),
    ]
    assert Outline(resumed_run(), verdicts).failure_point() == ("t2", "It looped.")


def test_otherwise_it_is_the_last_failure_of_a_run_that_ended_in_an_error():
    steps = [tool("a", status="failed"), tool("b", status="failed"), tool("c")]
    assert Outline(run_of(*steps, termination=Termination(reason="error"))).failure_point() == (
        "b",
        "lookup failed.",
    )
    assert Outline(run_of(*steps)).failure_point() is None
