"""Turn OpenTelemetry spans into agent trajectories: the goal, every step, and why the run stopped."""

from __future__ import annotations

import importlib
from typing import Any

# This library lives in other people's processes, so a name's module is imported when the name is first used.
_HOMES = {
    "install": "recording.installation",
    "run": "recording.runs",
    "attach": "recording.runs",
    "current_run": "recording.runs",
    "Run": "recording.runs",
    "BudgetExhausted": "recording.ledger",
    "carry": "recording.propagation",
    "flush": "recording.installation",
    "data_age": "recording.tools",
    "inject": "recording.propagation",
    "tool": "recording.tools",
    "model_call": "recording.model_calls",
    "TrajectorySpanProcessor": "recording.processors",
    "TrajectoryLogProcessor": "recording.logs",
    "TrajectorySpanExporter": "recording.processors",
    "RedactingSpanExporter": "exporters.redacting",
    "TrajectoryExporter": "exporters.protocol",
    "Budget": "model.budget",
    "Trajectory": "model.trajectory",
    "Verdict": "model.verdict",
    "TrajectoryError": "errors",
    "RunNotFound": "errors",
    "open_store": "storage.store",
    "fold": "pipeline",
    "check": "analysis.checking",
    "diff": "analysis.diffing",
    "replay": "replaying.session",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value
