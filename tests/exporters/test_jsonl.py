import pytest

from otel_trajectory.exporters.jsonl import JsonLinesExporter
from otel_trajectory.model.trajectory import Goal, Trajectory
from support.exporting import exporting
from support.sample_spans import recorded_run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "runs.jsonl"


def run_ids(path):
    return [Trajectory.model_validate_json(line).run_id for line in path.read_bytes().splitlines()]


def test_a_line_is_what_export_prints_redacted_and_private(path, cli):
    with exporting(f"jsonl:{path}") as worker:
        worker.deliver(recorded_run("a", results=["水壶 for ada@example.com\u2028\n"]))
    assert path.read_bytes() == cli("export", "--format", "jsonl").stdout_bytes
    assert "水壶" in path.read_text("utf-8")
    assert b"ada@example.com" not in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0


def test_forgetting_removes_every_revision_and_no_other_line(path):
    exporter = JsonLinesExporter(path)
    mention = Trajectory(run_id="b", goal=Goal(task='{"run_id":"a"}'))
    exporter.export([Trajectory(run_id="a"), mention, Trajectory(run_id="a", revision=2)])
    path.chmod(0o640)
    exporter.forget(["a", "never-exported"])
    assert run_ids(path) == ["b"]
    assert path.stat().st_mode & 0o777 == 0o640


def test_forgetting_before_any_export_makes_no_file(path):
    JsonLinesExporter(path).forget(["a"])
    assert not path.exists()


@pytest.mark.parametrize("kept_bytes", [1, 40, -2])
@pytest.mark.parametrize("next_call", ["export", "forget"])
def test_a_line_torn_by_a_crash_is_dropped(path, kept_bytes, next_call):
    exporter = JsonLinesExporter(path)
    exporter.export([Trajectory(run_id="a")])
    line = path.read_bytes()
    path.write_bytes(line + line.replace(b'"a"', b'"b"')[:kept_bytes])
    if next_call == "forget":
        exporter.forget(["b"])
        assert path.read_bytes() == line
    exporter.export([Trajectory(run_id="b")])
    assert run_ids(path) == ["a", "b"]


def test_a_whole_last_line_without_its_line_end_is_kept(path):
    exporter = JsonLinesExporter(path)
    exporter.export([Trajectory(run_id="a")])
    path.write_bytes(path.read_bytes().rstrip())
    exporter.export([Trajectory(run_id="b")])
    assert run_ids(path) == ["a", "b"]


def test_a_rotated_file_is_started_again(path):
    exporter = JsonLinesExporter(path)
    exporter.export([Trajectory(run_id="a")])
    old = path.rename(path.with_suffix(".1"))
    exporter.export([Trajectory(run_id="b")])
    assert (run_ids(old), run_ids(path)) == (["a"], ["b"])
