import pytest

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.trajectory import (
    Attempt,
    Observation,
)
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from support.sample_trajectories import resumed_trajectory
from support.scripted_runs import Script, during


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
    assert told(Outline(resumed_trajectory()).entries()) == expected


def test_pages_of_any_size_add_up_to_the_whole():
    outline = Outline(resumed_trajectory())
    for size in range(1, 9):
        pages = [told(outline.entries(start, start + size)) for start in range(0, len(outline.steps), size)]
        assert [entry for page in pages for entry in page] == told(outline.entries())


def test_nested_and_empty_subruns_close_from_the_inside_out():
    inner = Script().delegate(Script().stop("goal_achieved")).stop("goal_achieved")
    run = Script().delegate(inner).tool("after").stop("goal_achieved")
    assert told(Outline(run).entries()) == ["1", "1.1", "end 1.1", "end 1", "2"]


def test_an_attempt_with_no_steps_yet_still_gets_its_break():
    run = Script().tool("lookup").resume().stop(None)
    assert told(Outline(run).entries()) == ["1", "attempt 2"]


def test_overlapping_attempts_are_not_said_to_have_waited():
    second = Attempt(number=2, overlaps=[1], **during(5, 9))
    overlap = AttemptBreak(Attempt(number=1, **during(0, 8)), second)
    assert overlap.beginning == "Attempt 2 began while attempt 1 was still working."


def test_tries_at_one_call_are_counted_and_grouped_with_the_model_call_between():
    script = Script().tool("lookup", id="a").say()
    script.tool("lookup", id="b", retry_of="a").tool("lookup", retry_of="b").say()
    views = list(Outline(script.stop("goal_achieved")).entries())
    assert [view.retried for view in views] == [True, True, True, True, False]
    assert [tag.text for view in views for tag in view.tags] == [
        "try 1 of 3",
        "try 2 of 3, first at 1",
        "try 3 of 3, first at 1",
    ]


def test_an_error_that_is_also_the_result_is_told_once():
    returned = Observation(content="Error: no such order")
    script = Script().tool("lookup", id="t", error="Error: no such", observation=returned)
    script.run.steps[0].action.arguments = None
    assert Outline(script.stop("goal_achieved")).view("t").parts == {"error": "Error: no such order"}


def test_results_that_are_empty_or_false_are_still_results():
    outline = Outline(
        Script().tool("a", result="").tool("b", result=0).tool("c", result=[]).stop("goal_achieved")
    )
    assert [view.parts["got"] for view in outline.entries()] == ["", 0, []]


def test_a_step_is_found_by_its_id_its_number_or_the_id_that_it_had_before_its_model_call_arrived():
    outline = Outline(Script().say(id="m").tool("lookup", id="m.1", span_id="ab12").stop("goal_achieved"))
    assert {outline.find(wanted).id for wanted in ("m.1", "2", "ab12")} == {"m.1"}
    with pytest.raises(RunNotFound, match="no step '3'"):
        outline.find("3")


def test_a_model_call_that_answered_through_a_tool_is_not_blank():
    run = Script().say(id="first").say(id="last").stop("goal_achieved", answer="In stock.")
    assert [Outline(run).view(step).parts for step in ("first", "last")] == [{}, {"answer": "In stock."}]
