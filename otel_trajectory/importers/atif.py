"""Imports the ATIF documents of other tools.

Version 1 is read. Version 2, which is a stream of records, is refused: use `atif migrate --to v1`.

`session_id` is the run's id, and each document with that id is an attempt. Embedded sub-agents become
sub-runs. Files named by `trajectory_path` or `continued_trajectory_ref` are read if they are in or below the
document's folder, and a missing sub-agent is a gap. Steps marked `is_copied_context` are not counted again,
but are the next model call's input, as is the observation at a `replace` boundary. An observation that
answers no call is an event.

ATIF does not say why a run stopped. A final reply, or a last call to `finish`, `mark_task_complete` or
`final_answer`, is `goal_achieved`. Any other last call is `unknown`, and a document that is continued is
`interrupted`. `extra` may state an outcome and a termination as a chat log does.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from otel_trajectory.dialects.values import mapping
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.atif_document import (
    AtifCall,
    AtifDocument,
    AtifMetrics,
    AtifReference,
    AtifResult,
    AtifStep,
    ReferencedFiles,
)
from otel_trajectory.importers.chat import tools_of
from otel_trajectory.importers.chat_messages import decoded, text_of
from otel_trajectory.importers.outcomes import stated_outcome, stated_termination
from otel_trajectory.importers.values import derived_id, scalars_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.otlp.ids import TRACE_ID_DIGITS
from otel_trajectory.otlp.limits import require_few

# The calls by which OpenHands, Terminus and smolagents say that they are done.
_FINISHING_TOOLS = ("finish", "mark_task_complete", "final_answer")
_MISSING_SUB_AGENT = {
    "kind": "missing_sub_run",
    "message": "A sub-agent's trajectory is neither in this file nor in a file next to it.",
}


def read_atif(first: AtifDocument, path: Path | None) -> Iterator[tuple[Trajectory, int]]:
    """The document, then each continuation found beside `path`, with its number among the run's parts."""
    run_id = first.session_id or first.trajectory_id or derived_id(TRACE_ID_DIGITS, first)
    files, part = ReferencedFiles(path), -1
    document: AtifDocument | None = first
    while document is not None:
        part = max(part + 1, _stated_part(document))
        yield Trajectory.model_validate(_AtifReader(document, run_id, files).run()), part
        document = files.load(document.continued_trajectory_ref)


def _stated_part(document: AtifDocument) -> int:
    index = (document.agent.extra or {}).get("continuation_index")
    if type(index) is int and 0 <= index < 100_000:
        return index
    return int(any(entry.is_copied_context for entry in document.steps))


class _AtifReader:
    """Converts one document into the JSON form of a trajectory."""

    def __init__(self, document: AtifDocument, run_id: str, files: ReferencedFiles) -> None:
        self._document = document
        self._run_id = run_id
        self._files = files
        self._embedded = {sub.trajectory_id: sub for sub in document.subagent_trajectories or ()}
        self._steps: list[Json] = []
        self._gaps: list[Json] = []
        self._context: list[Json] | None = None  # what the next model call was sent, if it starts afresh

    def run(self) -> Json:
        document = self._document
        goal, entries = _split_goal(document.steps)
        setup = {"system_prompt": goal["system_prompt"], "tools": tools_of(document.agent.tool_definitions)}
        if any(entry.is_copied_context for entry in document.steps):
            self._context = []
        steps = set(map(id, entries))
        for entry in document.steps:
            if id(entry) in steps:
                self._add_entry(entry, setup)
            self._follow_context(entry, is_step=id(entry) in steps)
        for unreferenced in list(self._embedded):
            self._add("delegation", None, run=self._sub_run(AtifReference(unreferenced)))
        stated = (document.extra or {}) | {
            "metadata": document.final_metrics and document.final_metrics.extra
        }
        return {
            "run_id": self._run_id,
            "agent": document.agent.name,
            "goal": goal | setup,
            "attributes": scalars_in(document.extra or {}),
            "steps": self._steps,
            "usage": _usage(document.final_metrics),
            "gaps": self._gaps[:1],
            "feedback": stated_outcome(stated),
            **self._ending(),
            **({"termination": stop} if (stop := stated_termination(stated)) else {}),
        }

    def _follow_context(self, entry: AtifStep, is_step: bool) -> None:
        """Gather the messages that replace a model's context: those copied in, or a summary of its own."""
        if mapping((entry.extra or {}).get("context_management")).get("boundary") == "replace":
            self._context = _turns(entry)[1:]
        elif self._context is not None and (is_step or entry.source != "system"):
            self._context += _turns(entry)

    def _ending(self) -> Json:
        """ATIF does not say why a run stopped. Only a last reply, which the fold will see, shows that."""
        if self._document.continued_trajectory_ref:
            return {"termination": {"reason": "interrupted", "cause": "continued"}}
        last = self._steps[-1] if self._steps else {}
        if not (action := last.get("action")):
            return {}
        if action["name"] not in _FINISHING_TOOLS:
            return {"termination": {"reason": "unknown"}}
        last["status"] = "ok"
        said = action["arguments"] if isinstance(action["arguments"], dict) else {}
        return {
            "termination": {"reason": "goal_achieved"},
            "answer": text_of(said.get("message", said.get("answer"))),
        }

    def _add_entry(self, entry: AtifStep, setup: Json) -> None:
        text, reply = text_of(entry.message), None
        if entry.source == "user":
            self._add("user", entry, message=text)
        elif entry.source == "agent" and entry.llm_call_count != 0:
            model = entry.model_name or self._document.agent.model_name
            said: Json = {"message": text, "reasoning": entry.reasoning_content}
            said["input"] = None if self._context is None else setup | {"messages": self._context}
            self._context = None
            reply = self._add("model", entry, model=model, usage=_usage(entry.metrics), **said)["id"]
        elif text:
            self._add("event", entry, name=entry.source, message=text)
        answers, unclaimed = _pair(entry.tool_calls or [], entry.results)
        for call, results in answers:
            self._add_call(entry, call, results, reply)
        for result in unclaimed:  # the environment's answer to a reply that was itself the action
            for run in self._sub_runs([result]):
                self._add("delegation", entry, run=run)
            if text := text_of(result.content):
                self._add("event", entry, name="observation", message=text)

    def _add_call(
        self, entry: AtifStep, call: AtifCall, results: list[AtifResult], reply: str | None
    ) -> None:
        action = {
            "name": call.function_name,
            "arguments": decoded(call.arguments),
            "call_id": call.tool_call_id,
        }
        step = self._add("tool", entry, action=action, requested_by=reply)
        if results:
            step["observation"] = {
                "content": decoded(text_of([text_of(result.content) for result in results]))
            }
        else:
            step["status"] = "unfinished"
        if sub_runs := self._sub_runs(results):
            step |= {"kind": "delegation", "run": sub_runs[0]}
        for run in sub_runs[1:]:
            self._add("delegation", entry, run=run)

    def _sub_runs(self, results: list[AtifResult]) -> list[Json]:
        references = [reference for result in results for reference in result.subagent_trajectory_ref or ()]
        return [run for reference in references if (run := self._sub_run(reference))]

    def _sub_run(self, reference: AtifReference) -> Json | None:
        embedded = self._embedded.pop(reference.trajectory_id, None)
        document = embedded or self._files.load(reference.trajectory_path)
        if document is None:
            self._gaps.append(_MISSING_SUB_AGENT)
            return None
        return _AtifReader(document, self._run_id, self._files).run()

    def _add(self, kind: str, entry: AtifStep | None, **fields: Any) -> Json:
        require_few(len(self._steps) + 1, "steps")
        moment = _moment(entry.timestamp) if entry and entry.timestamp else None
        self._steps.append({"id": str(len(self._steps)), "kind": kind, "started_at": moment, **fields})
        return self._steps[-1]


def _turns(entry: AtifStep) -> list[Json]:
    """A step as the messages that a model is sent: its own, and then its results."""
    calls = [
        {"name": call.function_name, "arguments": decoded(call.arguments), "call_id": call.tool_call_id}
        for call in entry.tool_calls or ()
    ]
    role = "assistant" if entry.source == "agent" else entry.source
    return [{"role": role, "content": text_of(entry.message), "tool_calls": calls}] + [
        {"role": "tool" if calls else "user", "content": content, "call_id": result.source_call_id}
        for result in entry.results
        if (content := text_of(result.content))
    ]


def _moment(timestamp: str) -> datetime:
    try:
        return datetime.fromisoformat(timestamp)
    except ValueError:
        raise FormatError("a step's timestamp is not in ISO 8601") from None


def _split_goal(entries: list[AtifStep]) -> tuple[Json, list[AtifStep]]:
    """Copied context is history, not steps: it was counted in the document that it was copied from."""
    fresh = [entry for entry in entries if not entry.is_copied_context]
    opening = next(
        (i for i, entry in enumerate(fresh) if entry.source != "system" or entry.results), len(fresh)
    )
    copied = [entry for entry in entries if entry.is_copied_context]
    prompts = [text_of(entry.message) for entry in copied + fresh[:opening] if entry.source == "system"]
    history = [entry for entry in copied if entry.source != "system"]
    task, rest = None, fresh[opening:]
    if rest and rest[0].source == "user":
        task = rest.pop(0)
    elif history and history[0].source == "user":
        task, history = history[0], []  # a continuation: what follows the task happened in this run
    goal = {
        "task": task and text_of(task.message),
        "system_prompt": "\n\n".join(filter(None, prompts)) or None,
        "history": [
            {"role": "user" if entry.source == "user" else "assistant", "content": text_of(entry.message)}
            for entry in history
        ],
    }
    return goal, rest


def _pair(
    calls: list[AtifCall], results: list[AtifResult]
) -> tuple[list[tuple[AtifCall, list[AtifResult]]], list[AtifResult]]:
    """Each call with its results, and the rest. Results that name no call pair up if they are as many."""
    named: dict[str | None, list[AtifResult]] = {}
    for result in results:
        named.setdefault(result.source_call_id, []).append(result)
    if len(named.get(None, ())) == len(results) == len(calls):
        return [(call, [result]) for call, result in zip(calls, results, strict=True)], []
    answers = [(call, named.pop(call.tool_call_id, [])) for call in calls]
    return answers, [result for rest in named.values() for result in rest]


def _usage(metrics: AtifMetrics | None) -> Json:
    if metrics is None:
        return {}
    extra = metrics.extra or {}
    counts = {name: value for name, value in extra.items() if type(value) is int}
    return {
        "input_tokens": metrics.prompt_tokens,
        "output_tokens": metrics.completion_tokens,
        "cached_input_tokens": metrics.cached_tokens,
        "cache_write_tokens": counts.get("cache_creation_input_tokens"),
        "reasoning_tokens": counts.get("reasoning_tokens"),
        "cost_usd": metrics.cost_usd,
    }
