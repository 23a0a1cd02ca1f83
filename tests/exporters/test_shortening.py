from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.exporters.events import json_within
from otel_trajectory.model.trajectory import Trajectory, Usage
from support.scripted_runs import Script


def run_of(steps, content):
    script = Script(run_id="r" * 100)
    for n in range(steps):
        script.tool("read", result=content, id=str(n))
    return script.stop("goal_achieved", answer="Done.", usage=Usage(cost_usd=1.5))


def test_a_run_that_fits_is_untouched():
    run = run_of(3, "x" * 20_000)
    assert Trajectory.model_validate_json(json_within(run, 100_000)) == run


def test_texts_give_way_before_steps():
    cut = Trajectory.model_validate_json(json_within(run_of(30, "x" * 20_000), 100_000))
    assert [step.observation.content for step in cut.steps] == ["x" * 2048 + "…"] * 30


def test_the_first_and_last_steps_of_a_very_long_run_stay():
    cut = Trajectory.model_validate_json(json_within(run_of(5000, "x"), 300_000))
    assert [int(step.id) for step in cut.steps] == [*range(256), *range(4744, 5000)]


@given(
    steps=st.integers(1, 4),
    content=st.sampled_from(["水" * 9000, list(range(5000)), {f"k{n}": [n] * 70 for n in range(70)}]),
    most=st.integers(2000, 20_000),
)
def test_whatever_is_cut_fits_is_valid_keeps_its_totals_and_says_so(steps, content, most):
    run = run_of(steps, content)
    text = json_within(run, most)
    cut = Trajectory.model_validate_json(text)
    assert len(text) <= most
    assert (cut.run_id, cut.usage, cut.answer) == (run.run_id, run.usage, run.answer)
    assert [gap.kind for gap in cut.gaps] == ["shortened"] * (len(run.model_dump_json().encode()) > most)
