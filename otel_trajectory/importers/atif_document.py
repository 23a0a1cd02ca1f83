"""The fields of an ATIF document that we read, from v1.0 to v1.8, and the files that one refers to."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import MAX_DOCUMENT_BYTES, TOO_LARGE
from otel_trajectory.model.json_values import Json, strict_json
from otel_trajectory.otlp.limits import require_few_json_values

EXTRA_KEY = "otel_trajectory"
"""The member of `extra` that our export writes."""

_REFERENCE = re.compile(rb"trajectory_(?:path|ref)")


class _Extensible(Struct, kw_only=True):
    extra: Json | None = None


class AtifCall(_Extensible):
    tool_call_id: str
    function_name: str
    arguments: Any = None


class AtifReference(Struct):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class AtifResult(_Extensible):
    source_call_id: str | None = None
    content: Any = None
    subagent_trajectory_ref: list[AtifReference] | None = None


class AtifResults(Struct):
    results: list[AtifResult] = []


class AtifMetrics(_Extensible):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class AtifTotals(AtifMetrics, rename=lambda name: f"total_{name}"):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class AtifStep(_Extensible):
    source: Literal["system", "user", "agent"]
    message: Any = None
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[AtifCall] | None = None
    observation: AtifResults | None = None
    metrics: AtifMetrics | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None

    @property
    def results(self) -> list[AtifResult]:
        return self.observation.results if self.observation else []


class AtifAgent(_Extensible):
    name: str | None = None
    model_name: str | None = None
    tool_definitions: Any = None


class AtifDocument(_Extensible):
    steps: list[AtifStep]
    agent: AtifAgent = msgspec.field(default_factory=AtifAgent)
    session_id: str | None = None
    trajectory_id: str | None = None
    final_metrics: AtifTotals | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list[AtifDocument] | None = None


class ReferencedFiles:
    """The files that a document refers to. Only those in or below its folder are ever opened.

    Each is read once, so references cannot loop or multiply.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path and path.resolve()
        self.read: set[Path] = set()

    def load(self, reference: str | None) -> AtifDocument | None:
        found = self._find(reference)
        if found is None or found == self._path or found in self.read:
            return None
        try:
            document = _document_in(found)
        except (OSError, ValueError) as error:
            raise FormatError(f"it refers to {found.name}, which cannot be read as ATIF: {error}") from None
        self.read.add(found)
        return document

    def _find(self, reference: str | None) -> Path | None:
        if self._path and reference:
            with suppress(OSError, ValueError, RuntimeError):
                found = (self._path.parent / reference).resolve()
                if found.is_relative_to(self._path.parent) and found.is_file():
                    return found
        return None


def files_referred_to(path: Path) -> set[Path]:
    """The sub-agent and continuation files that belong to this file, if it is ATIF that can be read."""
    with suppress(OSError, ValueError, RecursionError, FormatError):
        if path.suffix == ".json" and path.is_file() and _REFERENCE.search(_bytes_of(path)):
            files = ReferencedFiles(path)
            document: AtifDocument | None = _document_in(path)
            while document is not None:
                _load_sub_agents(document, files)
                document = files.load(document.continued_trajectory_ref)
            return files.read
    return set()


def _load_sub_agents(document: AtifDocument, files: ReferencedFiles) -> None:
    results = [result for entry in document.steps for result in entry.results]
    loaded = [
        files.load(one.trajectory_path) for result in results for one in result.subagent_trajectory_ref or ()
    ]
    for sub_agent in filter(None, [*loaded, *(document.subagent_trajectories or ())]):
        _load_sub_agents(sub_agent, files)


def _document_in(path: Path) -> AtifDocument:
    require_few_json_values(data := _bytes_of(path))
    return msgspec.json.decode(strict_json(json.loads(data)), type=AtifDocument, strict=False)


def _bytes_of(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(TOO_LARGE)
    return path.read_bytes()
