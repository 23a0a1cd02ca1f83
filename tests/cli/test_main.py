"""What holds for every command: where things are printed, and the exit status."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from otel_trajectory.cli.catalog import COMMANDS, JOBS
from otel_trajectory.cli.main import main
from otel_trajectory.cli.options import store_option
from otel_trajectory.settings import Settings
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


def test_a_closed_pipe_is_quiet_and_is_no_finding(one_run):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert status_and_errors(pipe, "export") == (141, "")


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


def test_help_groups_the_commands_with_examples_and_imports_none_of_them():
    program = "import sys; from otel_trajectory.cli.main import main; main(['-h'], standalone_mode=False)"
    printed = subprocess.check_output([sys.executable, "-c", f"{program}; print(*sys.modules)"], text=True)
    *lines, modules = printed.splitlines()
    assert {f"{job}:" for job in JOBS} <= set(lines) and max(map(len, lines)) <= 80
    assert all(f"$ otel-trajectory {entry.example}\n" in printed for entry in COMMANDS.values())
    assert re.findall(r"otel_trajectory\.cli\.(\w+)", modules) in (["catalog", "main"], ["main", "catalog"])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_works_on_the_demos_runs(cli, demo_store, store_folder, name):
    example = shlex.split(COMMANDS[name].example)
    assert example[0] == name and COMMANDS[name].example in cli(name, "--help").stdout
    if name in ("demo", "pull", "serve", "mcp", "rename-class", "replay"):  # too slow, or it needs more
        main.get_command(None, name).make_context(name, example[1:])
        return
    shutil.copytree(demo_store, store_folder)
    Path("spans.jsonl").write_text(json_lines({"id": "a", "messages": CHAT}), "utf-8")
    cli(*example, input="y\n", exit_code=int(name in ("diff", "check", "compare")))


def test_a_mistyped_command_is_offered_the_nearest(cli):
    assert "'compare'" in cli("compair", exit_code=2).stderr


@pytest.mark.parametrize(
    ("target", "message"), [("here/.", "same store"), ("http://127.0.0.1:1", "`export`")]
)
def test_copy_refuses_its_own_source_and_a_server(cli, target, message):
    assert message in cli("copy", "here", target, exit_code=2).stderr


@pytest.mark.parametrize(
    ("store", "option"),
    [("usual", ""), ("my runs", " --store 'my runs'"), ("clickhouse://me:hunter2@db/runs", " --store URL")],
)
def test_a_suggested_command_names_a_folder_but_never_a_url(store, option):
    assert store_option(Settings(store=store), "usual") == option
