"""Runs of real frameworks survive the way out through ATIF, and back."""

import json

import atif
import pytest

from otel_trajectory.exporters.atif import to_atif
from otel_trajectory.ingest.pipeline import fold_batch
from support.corpus import corpus
from support.imported_runs import SETTINGS, run_of
from support.span_files import json_lines, read_all

PLACE = {"id", "requested_by", "retry_of", "trace_id", "span_id", "started_at", "ended_at", "run"}


def story(run):
    steps = [
        (step.model_dump(exclude=PLACE), story(step.run) if step.kind == "delegation" else None)
        for step in run.steps
    ]
    return steps, run.goal, run.answer, [attempt.termination for attempt in run.attempts], run.usage


@pytest.mark.parametrize("name", corpus())
def test_atif_is_valid_and_reads_back_to_the_same_story(name):
    (run,) = fold_batch(read_all(json_lines(*corpus()[name].requests("run"))), SETTINGS)
    text = json.dumps(to_atif(run))
    atif.Trajectory.model_validate_json(text)
    assert story(run_of(text)) == story(run)
