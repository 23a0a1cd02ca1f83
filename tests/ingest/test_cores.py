"""`ingest` and `check` print and store the same with workers as without."""

import gzip
import json
from collections import Counter

import pytest

from otel_trajectory import open_store, parallel
from otel_trajectory.parallel import use_cores
from support.agent_files import SESSIONS
from support.corpus import corpus
from support.sample_spans import recorded_run
from support.server_calls import encoded


@pytest.fixture
def files(tmp_path):
    """Real frameworks' spans with damage between them, agents' own files, and files that are no telemetry."""
    folder = tmp_path / "files"
    folder.mkdir()
    cases = [case.telemetry for name, case in corpus().items() if name.endswith(("basic", "resume"))]
    (folder / "frameworks.jsonl.gz").write_bytes(gzip.compress('{"cut": \n'.join(cases).encode(), 1)[:-20])
    results = [{"customer_name": "Ottoline Brackwater"}, "Ask Ottoline Brackwater."]
    spans = recorded_run("named", results=results, answer="I have asked Ottoline Brackwater.")
    (folder / "named.pb").write_bytes(b"".join(encoded([span]) for span in spans))
    for name, entries in SESSIONS.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, entries)))
    (folder / "empty").touch()
    (folder / "other.jsonl").write_text('{"a": 1}\n' * 1500)
    return folder


@pytest.fixture
def done_by_workers(monkeypatch):
    """Makes tasks small, and waits for the workers to be ready. Counts the tasks that they answer."""
    done, is_ready_for, result = Counter(), parallel._Worker.is_ready_for, parallel.Task.result

    def once_ready(worker, recipe):
        is_ready_for(worker, recipe)
        return worker._states[recipe].result(60) and is_ready_for(worker, recipe)

    def counted(task):
        done[getattr(task.function, "func", task.function).__name__] += bool(
            task.reply and task.reply.result()
        )
        return result(task)

    monkeypatch.setattr(parallel._Worker, "is_ready_for", once_ready)
    monkeypatch.setattr(parallel.Task, "result", counted)
    monkeypatch.setattr("otel_trajectory.ingest.parsing.TASK_BYTES", 1000)
    monkeypatch.setattr("otel_trajectory.ingest.files.COMMIT_ITEMS", 3)
    return done


def test_workers_change_nothing_that_is_printed_or_stored(cli, files, tmp_path, done_by_workers, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", "the same for both stores")

    def outcome(workers):
        store = tmp_path / f"store-{workers}"
        with use_cores(workers):
            taken = cli("ingest", files, "--store", store)
            checked = cli("check", "--json", "--store", store, exit_code=1)
        with open_store(store) as kept:
            runs = [run.model_dump_json() for run in kept.find()]
        return taken.stdout, taken.stderr, checked.stdout, checked.stderr, runs

    alone, shared = outcome(0), outcome(2)

    assert shared == alone
    assert "cut off" in shared[1] and len(shared[-1]) > 20
    assert not any("Brackwater" in run for run in shared[-1])
    assert all(done_by_workers[name] for name in ("_parse_pieces", "index_ids", "_check_runs"))
