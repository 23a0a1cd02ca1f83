import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from otel_trajectory.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def store_folder(tmp_path, monkeypatch):
    """Each test, and each process it starts, has a store of its own and raises our internal errors."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    folder = tmp_path / "store"
    monkeypatch.setenv("OTEL_TRAJECTORY_STORE", str(folder))
    monkeypatch.setenv("OTEL_TRAJECTORY_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("OTEL_TRAJECTORY_STRICT", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return folder


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The folder of a store with the demo's runs. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("demo") / "store"
    command = [Path(sys.executable).with_name("otel-trajectory"), "demo", "--store", folder]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return folder


@pytest.fixture
def cli():
    """Run a command, assert its exit status, and return click's result."""

    def call(*arguments, exit_code=0, input=None):
        result = CliRunner().invoke(main, [str(a) for a in arguments], input=input, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return call


@pytest.fixture
def public_data():
    """Public trace files, which are not ours to copy. Tests that need them skip where they are absent."""
    folder = Path(os.environ.get("PUBLIC_DATA") or Path(__file__).parents[2] / "shared" / "public-data")
    if not folder.is_dir():
        pytest.skip("set PUBLIC_DATA to the folder of public trace files")
    return folder
