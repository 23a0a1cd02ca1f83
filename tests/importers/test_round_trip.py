"""Runs of real frameworks survive the way out through ATIF, and back."""

import json
from datetime import UTC, datetime, timedelta

import atif
import pytest

from otel_trajectory.exporters.atif import to_atif
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.trajectory import Label
from support.corpus import corpus
from support.imported_runs import SETTINGS, records_in, run_of
from support.span_files import CHAT, json_lines, read_all, result

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
PLACE = {
    "id",
    "requested_by",
    "retry_of",
    "trace_id",
    "span_id",
    "started_at",
    "ended_at",
    "run",
    "sources",
    "input",
}


def story(run):
    steps = [
        (step.model_dump(exclude=PLACE), story(step.run) if step.kind == "delegation" else None)
        for step in run.steps
    ]
    inputs = [whole for _, whole in run.inputs()]
    return steps, inputs, run.goal, run.answer, [attempt.termination for attempt in run.attempts], run.usage


@pytest.mark.parametrize("name", corpus())
def test_atif_is_valid_and_reads_back_to_the_same_story(name):
    (run,) = fold_batch(read_all(json_lines(*corpus()[name].requests("run"))), SETTINGS)
    text = json.dumps(to_atif(run))
    atif.Trajectory.model_validate_json(text)
    assert story(run_of(text)) == story(run)


@pytest.mark.parametrize("export", [lambda run: run.model_dump_json(), lambda run: json.dumps(to_atif(run))])
def test_parameters_exit_codes_the_release_and_labels_with_their_authors_read_back(export):
    run = run_of({"messages": [*CHAT[:3], result("c1", "Exit code 2"), CHAT[4]]})
    run.release, run.steps[0].input.parameters = "v2", {"temperature": 0.2, "custom": {"a": 1}}
    run.feedback = [
        Label(
            name="outcome", value="fail", good=False, by="ann", comment="No", step=run.steps[1].id, at=NOON
        ),
        Label(name="tone", value="flat", good=False, by="bob", at=NOON + timedelta(hours=1)),
    ]
    back = run_of(export(run))
    assert (back.release, back.imported, back.steps[1].exit_code) == ("v2", True, 2)
    assert back.feedback == run.feedback
    assert back.input_of(3).parameters == {"temperature": 0.2, "custom": {"a": 1}}
    assert story(back) == story(run)


def test_what_is_made_of_an_export_grows_no_faster_than_the_export():
    def size(rounds):
        return len(repr(records_in(run_of([CHAT[1], *CHAT[2:4] * rounds]).model_dump_json())))

    assert size(200) < 10.5 * size(20)
