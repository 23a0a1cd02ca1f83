"""The fields of an ATIF document that we read, from v1.0 to v1.8, and the files that one refers to."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from otel_trajectory.formats.containers import LARGEST_PIECE

Json = dict[str, Any]

OURS = "otel_trajectory"
"""The member of `extra` that our export writes."""

_FILE_REFERENCE = re.compile(rb'"(?:trajectory_path|continued_trajectory_ref)"\s*:\s*("[^"\n]{1,1000}")')


class _Extensible(Struct, kw_only=True):
    extra: dict[str, Any] | None = None


class Call(_Extensible):
    tool_call_id: str
    function_name: str
    arguments: Any = None


class Reference(Struct):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class Result(_Extensible):
    source_call_id: str | None = None
    content: Any = None
    subagent_trajectory_ref: list[Reference] | None = None


class Results(Struct):
    results: list[Result] = []


class Metrics(_Extensible):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class Totals(Metrics, rename=lambda name: f"total_{name}"):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class Entry(_Extensible):
    """What ATIF calls a step."""

    source: Literal["system", "user", "agent"]
    message: Any = None
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    observation: Results | None = None
    metrics: Metrics | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None

    @property
    def results(self) -> list[Result]:
        return self.observation.results if self.observation else []


class Agent(_Extensible):
    name: str | None = None
    model_name: str | None = None
    tool_definitions: Any = None


class Document(_Extensible):
    steps: list[Entry]
    agent: Agent = msgspec.field(default_factory=Agent)
    session_id: str | None = None
    trajectory_id: str | None = None
    final_metrics: Totals | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list[Document] | None = None


def neighbour(path: Path | None, reference: str | None) -> Path | None:
    """The file that `path` refers to, if it is in or below the same folder. No other is ever opened."""
    if path is None or not reference:
        return None
    with suppress(OSError, ValueError, RuntimeError):
        folder = path.resolve().parent
        found = (folder / reference).resolve()
        if found.is_relative_to(folder) and found.is_file() and found != path.resolve():
            return found
    return None


def files_referred_to(path: Path) -> set[Path]:
    """The sub-agent and continuation files that would be read along with this file, if it is ATIF."""
    with suppress(OSError, ValueError):
        if path.suffix == ".json" and path.is_file() and path.stat().st_size <= LARGEST_PIECE:
            text = path.read_bytes()
            references = _FILE_REFERENCE.findall(text) if b'"ATIF-v' in text else []
            return {found for r in references if (found := neighbour(path, msgspec.json.decode(r)))}
    return set()
