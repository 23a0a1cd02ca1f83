"""Reads back the ATIF documents that this library exported, whose `extra` fields hold the whole run."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from otel_trajectory.importers.atif_document import EXTRA_KEY, AtifCall, AtifDocument, AtifResult, AtifStep
from otel_trajectory.model.json_values import Json


def is_export(holder: AtifDocument | AtifStep | AtifCall | AtifResult) -> bool:
    return EXTRA_KEY in (holder.extra or ())


def restore(document: AtifDocument) -> Json:
    """The run in one of our exports. Raises `LookupError`, `TypeError` or `ValueError` if it is damaged."""
    sub_runs = {sub.trajectory_id: sub for sub in document.subagent_trajectories or ()}
    steps = [step for entry in document.steps for step in _restored_steps(entry, sub_runs)]
    return {**_extra(document), "steps": sorted(steps, key=lambda step: step["position"])}


def _restored_steps(entry: AtifStep, sub_runs: dict[str | None, AtifDocument]) -> Iterator[Json]:
    if is_export(entry):
        said = {
            "message": entry.message or None,
            "reasoning": entry.reasoning_content,
            "model": entry.model_name,
        }
        yield (said if entry.source != "system" else {}) | _extra(entry)
    results = {result.source_call_id: result for result in entry.results}
    for call in filter(is_export, entry.tool_calls or ()):
        step = _extra(call)
        step["action"] = {"arguments": call.arguments, **step["action"]}
        yield _with_result(step, results.get(call.tool_call_id, AtifResult()), sub_runs)
    for result in filter(is_export, entry.results):
        yield _with_result(_extra(result), result, sub_runs)


def _with_result(step: Json, result: AtifResult, sub_runs: dict[str | None, AtifDocument]) -> Json:
    if "observation" in step:
        content = msgspec.json.decode(result.content) if step.get("content_is_json") else result.content
        step["observation"] = {**step["observation"], "content": content}
    if result.subagent_trajectory_ref:
        step["run"] = restore(sub_runs.pop(result.subagent_trajectory_ref[0].trajectory_id))
    return step


def _extra(holder: AtifDocument | AtifStep | AtifCall | AtifResult) -> Json:
    return {**(holder.extra or {})[EXTRA_KEY]}
