"""Long work shows one line on a terminal, which no result is mixed with. A pipe gets nothing."""

import io
import shutil
import sys
from contextlib import suppress

import click
import pytest

from otel_trajectory import progress
from otel_trajectory.cli.main import main
from otel_trajectory.progress import Progress, showing_progress, tracked


class Terminal(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), "utf-8", newline="", write_through=True)

    def isatty(self):
        return True

    def written(self):
        return self.buffer.getvalue().decode()

    def screen(self):
        """What is left to see, once each carriage return has written over its line."""
        lines = []
        for line in self.written().split("\n"):
            shown = ""
            for piece in line.split("\r"):
                shown = piece + shown[len(piece) :]
            lines.append(shown.rstrip())
        return lines


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)


def use(monkeypatch, stdout, stderr):
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "stderr", stderr)
    return stdout, stderr


def test_results_on_the_same_terminal_are_whole_and_the_line_is_gone_at_the_end(at_once, monkeypatch):
    terminal, _ = use(monkeypatch, *[Terminal()] * 2)
    with showing_progress():
        for result, is_warning in tracked([("a", False), (b"b", False), ("c", True)], "Checking", 3):
            click.echo(result, err=is_warning)
    assert "Checking: 2 of 3 runs, about 0:00:00 left" in terminal.written()
    assert terminal.screen() == ["a", "b", "c", ""]


def test_piped_results_stay_in_their_pipe(at_once, monkeypatch):
    pipe, terminal = use(monkeypatch, io.StringIO(), Terminal())
    with showing_progress():
        Progress("Reading", unit="bytes").advance(2_500_000)
        click.echo("result")
    assert (pipe.getvalue(), terminal.written().split("\r")[1]) == ("result\n", "Reading: 2.5 MB")


def test_a_pipe_and_a_program_that_imports_us_get_nothing_and_pay_for_no_total(at_once, monkeypatch):
    terminal, pipe = use(monkeypatch, Terminal(), io.StringIO())
    with showing_progress():
        assert list(tracked("ab", "Checking", pytest.fail)) == ["a", "b"]
    use(monkeypatch, terminal, terminal)
    assert list(tracked("ab", "Checking", pytest.fail)) == ["a", "b"]
    assert (terminal.written(), pipe.getvalue()) == ("", "")


def test_short_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    terminal, _ = use(monkeypatch, *[Terminal()] * 2)
    with showing_progress():
        list(tracked(range(100), "Checking", pytest.fail))
    assert terminal.written() == ""


@pytest.mark.parametrize(
    ("command", "doing"),
    [
        ("export", "Exporting: 40 of 40 runs"),
        ("judge crashed --model gpt-4o --dry-run", "Estimating: 1 of 1 runs"),
        ("copy backup", "Copying"),
        ("list --search kettle", "Searching"),
        ("check", "Checking"),
        ("ingest chat.json", "Reading"),
        ("forget --where tenant=globex --yes", "Erasing"),
        ("forget --value kettle --dry-run", "Searching"),
    ],
)
def test_the_long_commands_report_theirs(at_once, demo_store, store_folder, monkeypatch, command, doing):
    shutil.copytree(demo_store, store_folder)
    monkeypatch.chdir(store_folder.parent)
    store_folder.with_name("chat.json").write_text('[{"role": "user", "content": "Hi"}]', "utf-8")
    _, terminal = use(monkeypatch, io.TextIOWrapper(io.BytesIO()), Terminal())
    with suppress(SystemExit):
        main(command.split())
    assert f"\r{doing}" in terminal.written()
    assert doing not in "".join(terminal.screen())
