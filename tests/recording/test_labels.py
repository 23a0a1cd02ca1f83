"""What an application says about a run: labels, its release, and a model call's parameters."""

import os

import pytest

import otel_trajectory as trajectory
from support.agents import ask, stored
from support.forking import run_python
from support.recording import recording_to
from support.serving import serving

KEY = "a key that is long enough"
TOKENS = {"write_token": "a-long-enough-token-to-write", "read_token": "a-long-enough-token-to-read"}


def test_a_run_is_labelled_while_it_is_open_and_afterwards(recording):
    with trajectory.run("Task") as run:
        ask()
        run.label("helpful", False, good=False, by="user-81", comment="Ask ana@example.com", step=1)
    run.label("score", 0.4)

    labelled = stored(run.run_id)
    assert labelled.labels == {"helpful": False, "score": 0.4} and labelled.labels["helpful"] is False
    first = labelled.feedback[0]
    assert (first.good, first.by, first.step) == (False, "user-81", labelled.steps[0].id)
    assert first.comment.startswith("Ask [email:")


def test_another_process_labels_with_only_the_write_token_and_no_install(tmp_path):
    with serving(tmp_path / "served", key=KEY, **TOKENS) as server:
        settings = {"store": server.url, "key": KEY, "token": TOKENS["write_token"]}
        with recording_to(**settings), trajectory.run("Task", run_id="ana@example.com"):
            pass
        run_python(
            "trajectory.label('ana@example.com', 'helpful', False, by='user-81'); os._exit(0)",
            env=os.environ | {f"OTEL_TRAJECTORY_{name.upper()}": value for name, value in settings.items()},
        )
        labelled = stored("ana@example.com", store=server.url, token=TOKENS["read_token"])

    assert [(label.name, label.value, label.by) for label in labelled.feedback] == [
        ("helpful", False, "user-81")
    ]


@pytest.mark.parametrize("arguments", [(None, "score", 1), ("4471", "", 1), ("4471", "score", None)])
def test_a_label_without_a_run_a_name_or_a_value_is_refused(recording, arguments):
    with pytest.raises(trajectory.TrajectoryError, match="A label needs"):
        trajectory.label(*arguments)


def test_the_release_and_a_calls_parameters_are_kept_and_redacted(recording):
    parameters = {"temperature": 0.2, "tool_choice": "required", "stop": ["ana@example.com"]}
    call = trajectory.model_call("gpt-4o", messages=["Hello"], parameters=parameters)
    with trajectory.run("Task", release="v2") as run, call:
        call.record("Hi")

    recorded = recording.get(run)
    kept = recorded.input_of(recorded.steps[0]).parameters
    assert (recorded.release, kept["temperature"], kept["tool_choice"]) == ("v2", 0.2, "required")
    assert recording.spans[1].attributes["gen_ai.request.temperature"] == 0.2
    assert "ana@" not in str([kept, recording.spans[1].attributes])
