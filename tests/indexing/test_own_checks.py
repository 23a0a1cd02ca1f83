"""A user's own check runs once for each content of a run and definition of the check."""

import json
import sys
from contextlib import closing
from functools import partial

import pytest

from otel_trajectory import open_store
from otel_trajectory.indexing.definitions import definition_of
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import StoredVerdict
from otel_trajectory.store.removal import Removal
from support.sample_spans import recorded_run
from support.server_calls import call
from support.serving import serving

MODULE = """
import os

def polite(run):
    with open(os.environ["CALLS"], "a") as calls:
        calls.write("x")
    return {}
"""


def ingest(spans):
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch(spans))


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Writes the configured check, and returns a function that counts its calls. The run `r` is stored."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CALLS", str(calls := tmp_path / "calls"))
    ingest(recorded_run("r", attempt=1))
    monkeypatch.setenv("OTEL_TRAJECTORY_CHECKS", "paid_checks:polite")

    def write(result):
        (tmp_path / "paid_checks.py").write_text(MODULE.format(result))
        sys.modules.pop("paid_checks", None)
        return lambda: len(calls.read_text())

    yield write
    sys.modules.pop("paid_checks", None)


def failing(cli):
    return [json.loads(line)["run_id"] for line in cli("list", "--failed", "--json").stdout.splitlines()]


def test_commands_pages_labels_and_comments_do_not_run_it_again(define, cli, store_folder):
    calls = define("True")
    for command in ("list --failed-check any", "show r", "check r", "label r seen=yes", "diff r r", "check"):
        cli(*command.split())
    with serving(store_folder, "--no-grpc", checks="paid_checks:polite") as server:
        assert b"polite" in call(server, "GET", "/runs/r").data
    define("True  # a comment")
    cli("check", "r")
    assert (failing(cli), calls()) == ([], 1)


def test_new_code_or_new_content_runs_it_again(define, cli):
    calls = define("True")
    cli("check", "r")
    define("False")
    assert (failing(cli), calls()) == (["r"], 2)
    ingest(recorded_run("r", attempt=2))
    cli("check", "r", exit_code=1)
    assert calls() == 3


@pytest.mark.parametrize("read", ["run.labels", "run.current_labels()", "run.model_dump()['feedback']"])
def test_a_label_runs_a_check_that_read_the_labels_again(define, cli, read):
    calls = define(f"not {read}")
    cli("check", "r")
    cli("label", "r", "seen=yes")
    cli("check", "r", exit_code=1)
    assert (failing(cli), calls()) == (["r"], 2)


def test_fresh_replaces_the_verdict_in_lists_too(define, cli, monkeypatch):
    calls = define("'STRICTER' not in os.environ")
    assert failing(cli) == []
    monkeypatch.setenv("STRICTER", "1")
    cli("check", "r")
    cli("check", "r", "--fresh", exit_code=1)
    assert (failing(cli), calls()) == (["r"], 2)


def test_a_crash_is_not_kept(define, cli, monkeypatch):
    define("os.environ['ANSWER']")
    assert failing(cli) == []
    monkeypatch.setenv("ANSWER", "fail")
    cli("check", "r", exit_code=1)
    assert failing(cli) == ["r"]


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("meanwhile", [False, True])
def test_a_verdict_is_redacted_and_goes_with_its_runs_content(sampled, meanwhile):
    def remove():
        store.remove(Removal("r", stub=stub_of(store.get("r"))) if sampled else Removal("r", forget=True))

    def quoting(run):
        if meanwhile:
            remove()
        return False, "It wrote to ana@example.com"

    ingest(recorded_run("r"))
    with open_store(checks=[quoting]) as store:
        assert store.verdicts("r")[-1].reason.startswith("It wrote to [email:")
        if not meanwhile:
            assert len(store.database.find(StoredVerdict)) == 1
            remove()
        assert store.database.find(StoredVerdict) == []


def test_checks_that_share_a_name_are_told_apart_by_what_is_bound_to_them():
    def at_most(limit):
        return lambda run: len(run.steps) <= limit

    class Forbids:
        def __init__(self, *words):
            self.words, self.client = set(words), object()

        def __call__(self, run):
            return not self.words & set(run.answer.split())

    def made():
        bound = [at_most(1), at_most(2), Forbids("a"), Forbids("b"), Forbids("c").__call__]
        return [*bound, partial(max, 1), partial(max, 2), lambda run: True, lambda run: False]

    first, second = made(), made()
    assert list(map(definition_of, first)) == list(map(definition_of, second))
    assert len(set(map(definition_of, first))) == len(first)
