"""The package as an installer gets it: from a wheel, and from the repository."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_when_installed_outside_the_checkout(source, tmp_path, monkeypatch):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        [requirement] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    monkeypatch.delenv("OTEL_TRAJECTORY_STORE")
    monkeypatch.delenv("UV_COMPILE_BYTECODE", raising=False)
    run(UV, "venv", "--python", sys.executable, "environment")
    run(UV, "pip", "install", "--python", "environment", requirement)
    assert "crashed" in run(tmp_path / "environment" / "bin" / "otel-trajectory", "demo")
