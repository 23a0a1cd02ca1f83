"""The 200 public runs of tau-bench's airline agent, and other public runs, as trajectories."""

import functools
import json

from otel_trajectory.importers.files import read_file
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.settings import load_settings

KEY = "the key of the tau-bench tests"


def tau_bench_file(public_data):
    return public_data / "tau-bench" / "gpt-4o-airline.json"


@functools.cache
def _folded(path, settings):
    return [run for batch in read_file(path) for run in fold_batch(batch, load_settings(**dict(settings)))]


def tau_bench_runs(public_data, **settings):
    """Each run, in the file's order, with the reward that the benchmark's authors gave it (1.0 or 0.0).

    The runs are shared between tests, so copy one before changing it. `attributes` has `task_id` and `trial`.
    """
    settings = {"key": KEY, **settings}
    runs = _folded(tau_bench_file(public_data), tuple(sorted(settings.items())))
    return [(run, run.attributes["reward"]) for run in runs]


def labelled_runs(folder):
    """Each chat log in a folder of public runs, with whether its authors passed it."""
    answers = map(json.loads, filter(None, (folder / "answers.jsonl").read_text("utf-8").split("\n")))
    passed = {answer["id"]: answer["passed"] for answer in answers}
    settings = load_settings(key=KEY)
    runs = (run for batch in read_file(folder / "runs.jsonl.gz") for run in fold_batch(batch, settings))
    return [(run, passed[run.run_id]) for run in runs]
