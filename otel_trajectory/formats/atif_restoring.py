"""An ATIF document that we wrote, back in our own JSON form. The inverse of `atif_writing`."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from otel_trajectory.formats.atif_document import OURS, Call, Document, Entry, Json, Result


def is_ours(holder: Document | Entry | Call | Result) -> bool:
    return OURS in (holder.extra or ())


def restore(document: Document) -> Json:
    """Raises `LookupError`, `TypeError` or `ValueError` if what we put in `extra` was since damaged."""
    sub_runs = {sub.trajectory_id: sub for sub in document.subagent_trajectories or ()}
    steps = [step for entry in document.steps for step in _steps(entry, sub_runs)]
    return {**_ours(document), "steps": sorted(steps, key=lambda step: step["position"])}


def _steps(entry: Entry, sub_runs: dict[str | None, Document]) -> Iterator[Json]:
    if is_ours(entry):
        said = {
            "message": entry.message or None,
            "reasoning": entry.reasoning_content,
            "model": entry.model_name,
        }
        yield (said if entry.source != "system" else {}) | _ours(entry)
    results = {result.source_call_id: result for result in entry.results}
    for call in filter(is_ours, entry.tool_calls or ()):
        step = _ours(call)
        step["action"] = {"arguments": call.arguments, **step["action"]}
        yield _with_result(step, results.get(call.tool_call_id, Result()), sub_runs)
    for result in filter(is_ours, entry.results):
        yield _with_result(_ours(result), result, sub_runs)


def _with_result(step: Json, result: Result, sub_runs: dict[str | None, Document]) -> Json:
    if "observation" in step:
        content = msgspec.json.decode(result.content) if step.get("content_is_json") else result.content
        step["observation"] = {**step["observation"], "content": content}
    if result.subagent_trajectory_ref:
        step["run"] = restore(sub_runs.pop(result.subagent_trajectory_ref[0].trajectory_id))
    return step


def _ours(holder: Document | Entry | Call | Result) -> Json:
    return {**(holder.extra or {})[OURS]}
