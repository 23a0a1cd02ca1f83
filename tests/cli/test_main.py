"""What holds for every command: where things are printed, and the exit status."""

import os
import subprocess
from pathlib import Path

import pytest

from support.span_files import CHAT, json_lines


def status_and_errors(stdout, *arguments):
    done = subprocess.run(["otel-trajectory", *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_run(cli):
    cli("ingest", input=json_lines({"id": "a", "messages": CHAT}))


@pytest.mark.parametrize("command", ["list", "export"])
def test_a_closed_pipe_is_quiet_and_is_no_finding(one_run, command):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert status_and_errors(pipe, command) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_one_line_and_no_finding(one_run):
    with Path("/dev/full").open("wb") as full:
        assert status_and_errors(full, "export") == (2, "Error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("command", [["list", "--json"], ["export"], ["stats", "--json"]])
def test_a_mistyped_store_is_named_and_not_made(cli, tmp_path, command):
    result = cli(*command, "--store", tmp_path / "typo")
    assert (result.stdout, result.stderr) == ("", f"There is no store at {tmp_path / 'typo'}.\n")
    assert not (tmp_path / "typo").exists()


def test_after_the_demo_a_command_without_its_store_points_to_it(cli):
    Path(".trajectories-demo").mkdir()
    assert "--store .trajectories-demo" in cli("show", "crashed", exit_code=2).stderr


def test_help_cuts_no_commands_summary(cli):
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("target", "message"), [("here/.", "same store"), ("http://127.0.0.1:1", "`export`")]
)
def test_copy_refuses_its_own_source_and_a_server(cli, target, message):
    assert message in cli("copy", "here", target, exit_code=2).stderr
