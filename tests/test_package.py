"""The package as users get it: its public names and what it imports."""

import subprocess
import sys
from pathlib import Path

import otel_trajectory

ROOT = Path(__file__).parents[1]
HEAVY = {"pydantic", "genai_prices", "google.protobuf", "grpc", "jinja2", "starlette"}


def modules_after(program):
    listing = f"{program}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", listing], text=True).splitlines()[-1].split())


def test_every_public_name_exists_and_no_module_hides_one():
    assert all(callable(getattr(otel_trajectory, name)) for name in otel_trajectory.__all__)
    modules = {path.stem for path in Path(otel_trajectory.__file__).parent.iterdir()}
    assert modules.isdisjoint(otel_trajectory.__all__)


def test_the_package_runs_as_a_module():
    assert b"Usage: otel-trajectory" in subprocess.check_output(
        [sys.executable, "-m", "otel_trajectory", "-h"]
    )


def test_installing_and_listing_import_nothing_heavy(cli, demo_store):
    cli("list", "--store", demo_store)
    assert HEAVY.isdisjoint(modules_after("import otel_trajectory; otel_trajectory.install()"))
    listing = f"main(['list', '--store', {str(demo_store)!r}], standalone_mode=False)"
    assert HEAVY.isdisjoint(modules_after(f"from otel_trajectory.cli.main import main; {listing}"))


def test_no_module_of_ours_needs_posix_to_be_imported():
    posix_only = {"fcntl", "grp", "pwd", "resource", "termios", "syslog", "tty", "pty"}
    importing = {
        line.split()[1]
        for path in ROOT.glob("otel_trajectory/**/*.py")
        for line in path.read_text("utf-8").splitlines()
        if line.startswith(("import ", "from "))
    }
    assert "sqlite3" in importing
    assert importing.isdisjoint(posix_only)
